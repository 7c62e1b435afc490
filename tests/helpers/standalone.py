"""A real `autoscaler standalone`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.servers import find_program

AUTOSCALER = [sys.executable, "-m", "autoscaler"]
FLEET = Path(__file__).parents[2] / "etc" / "fleet.yaml"


def environment(folder, *programs):
    (folder / "bin").mkdir(exist_ok=True)
    for program in (shutil.which("sh"), *programs):
        name = "redis-server" if "server" in program else "sh"
        (folder / "bin" / name).symlink_to(program)
    inherited = {name: text for name, text in os.environ.items() if name != "AUTOSCALER_CONFIG"}
    return inherited | {"XDG_STATE_HOME": str(folder), "PATH": str(folder / "bin")}


@pytest.fixture
def standalone(tmp_path):
    redis = find_program("redis-server", "AUTOSCALER_TEST_REDIS", "redis-server", "valkey-server")
    options = {"env": environment(tmp_path, redis), "text": True}
    config = tmp_path / "autoscaler" / "autoscaler.conf"
    started = []

    def start(*before):
        words = [*AUTOSCALER, *map(str, before), "standalone", str(FLEET)]
        with (tmp_path / "standalone.log").open("a") as log:
            started.append(subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, **options))
        started[-1].greeting = started[-1].stdout.readline()
        return started[-1]

    def rows(*words):
        words = [*AUTOSCALER, "--config-file", str(config), *words, "--json"]
        return json.loads(subprocess.run(words, capture_output=True, **options).stdout)

    yield start, rows
    for process in started:
        process.terminate()
        process.communicate()
