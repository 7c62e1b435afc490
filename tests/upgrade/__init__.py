import pytest

# Without this, a failed assertion in these modules would show no values.
pytest.register_assert_rewrite("tests.upgrade.checks", "tests.upgrade.scenario")
