import os
import random
import secrets

import pytest

SEED = "AUTOSCALER_TEST_SEED"


@pytest.fixture(scope="session")
def seed():
    return os.environ.get(SEED) or str(secrets.randbelow(10**6))


@pytest.fixture
def rng(request):
    """Short tests always make the same choices, and long ones follow the seed."""
    seed = request.getfixturevalue("seed") if request.node.get_closest_marker("long") else "0"
    print(f"\n{SEED}={seed}")
    return random.Random(f"{seed} {request.node.name}")
