"""`standalone` says so if the commands of a second terminal would reach another deployment."""

import pytest

from autoscaler.daemons.standalone import advice


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Returns standalone's configuration file, on a machine with no other."""
    monkeypatch.setattr("autoscaler.config.locate.SYSTEM_FILE", tmp_path / "system.conf")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("AUTOSCALER_CONFIG", raising=False)
    monkeypatch.delenv("AUTOSCALER_URL", raising=False)
    path = tmp_path / "autoscaler" / "autoscaler.conf"
    path.parent.mkdir()
    path.touch()
    return path


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("AUTOSCALER_URL", "https://real.invalid", "$AUTOSCALER_URL"),
        ("AUTOSCALER_CONFIG", "real.conf", "real.conf"),
    ],
)
def test_it_warns_of_a_variable_that_outranks_it(own, monkeypatch, variable, value, named):
    monkeypatch.setenv(variable, value)
    warning, command = advice(own).splitlines()
    assert warning.endswith(f"go to the deployment of {named}.")
    assert command.endswith(f"autoscaler --config-file {own} status")


def test_it_warns_of_the_systems_configuration(own, tmp_path):
    (tmp_path / "system.conf").touch()
    assert f"the deployment of {tmp_path / 'system.conf'}." in advice(own)


def test_it_needs_no_option_if_commands_find_it(own):
    assert advice(own) == "In another terminal: autoscaler status"


def test_another_state_dir_needs_the_option_but_no_warning(own, tmp_path):
    own.unlink()
    config = tmp_path / "autoscaler.conf"
    assert advice(config) == f"In another terminal: autoscaler --config-file {config} status"
