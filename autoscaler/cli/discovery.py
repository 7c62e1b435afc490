"""Asking a back end for its inventory."""

import sys

import click

from autoscaler.cli.base import Deployment, command


@command("discover kvm > hosts.yaml")
@click.argument("driver")
def discover(deployment: Deployment, driver: str) -> None:
    """Print a back end's hosts and aggregates as a fleet file.

    DRIVER names a [driver:NAME] section. Nothing is stored.
    """
    from autoscaler.drivers.load import load_drivers
    from autoscaler.fleet.convert import unknown
    from autoscaler.fleet.dump import dump
    from autoscaler.model.errors import BadInput

    drivers = load_drivers(deployment.settings)
    if driver not in drivers:
        raise BadInput(unknown(f"driver {driver}", driver, sorted(drivers)))
    fleet = drivers[driver].discover(drivers[driver].timeout)
    # Bytes, because a fleet file is UTF-8 whatever the locale.
    sys.stdout.buffer.write(dump(fleet).encode())
    sys.stdout.flush()
