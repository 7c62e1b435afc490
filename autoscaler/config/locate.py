"""Finds the deployment for a command that names none."""

import os
from pathlib import Path

SYSTEM_FILE = Path("/etc/autoscaler/autoscaler.conf")
URL_VARIABLE = "AUTOSCALER_URL"


def default_state_dir() -> Path:
    """Returns where `standalone` keeps its state, and the `autoscaler.conf` that leads to it."""
    base = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".local/state") / "autoscaler"


def find_url() -> str | None:
    """Returns the API's address in the environment, which outranks what `find_file` finds."""
    return os.environ.get(URL_VARIABLE) or None


def find_file(readable: bool = False) -> Path | None:
    """Returns the configuration file of the environment or the usual places, if there is one."""
    if named := os.environ.get("AUTOSCALER_CONFIG"):
        return Path(named)
    for place in SYSTEM_FILE, default_state_dir() / "autoscaler.conf":
        try:
            if os.access(place, os.R_OK) if readable else place.exists():
                return place
        except OSError:
            # Reading it will say why not. Skipping it could aim a command at another deployment.
            return place
    return None
