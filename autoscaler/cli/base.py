"""Defines what every command shares: its decorator, and the deployment that it is aimed at."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from autoscaler.cli.output import warn

if TYPE_CHECKING:
    from autoscaler.api.client import Client
    from autoscaler.config.settings import Settings
    from autoscaler.operations.base import Context, Operation

R = TypeVar("R")

INTERRUPTED = 130


class Deployment:
    """Runs operations for a command, here or through the API. It connects only when it must."""

    def __init__(
        self, config_file: Path | None, url: str | None = None, ca_file: str | None = None
    ) -> None:
        from autoscaler.config.locate import find_url

        self.config_file, self.ca_file, self._flagged = config_file, ca_file, url is not None
        # A file that is named on the command line outranks an address in the environment.
        inherited = None if config_file else find_url()
        self.url = inherited if url is None else url

    @cached_property
    def settings(self) -> "Settings":
        import logging

        from autoscaler.config.load import load_settings

        if self._flagged:
            raise click.UsageError("this command runs on this machine, and takes no --url")
        # Without a handler, a library's warnings would land beside the command's one line.
        logging.basicConfig(handlers=[logging.NullHandler()])
        return load_settings(self.config_file)

    @property
    def is_configured(self) -> bool:
        from autoscaler.config.locate import find_file

        return bool(self.url or self.config_file or find_file(readable=True))

    def run(self, operation: "Operation[R]") -> R:
        return self._runner.run(operation)

    @cached_property
    def _runner(self) -> "Context | Client":
        keep = click.get_current_context().with_resource
        if self.url is None:
            from autoscaler.operations.local import local_context

            return keep(local_context(self.settings, warn))
        from autoscaler.api.client import Client

        token = os.environ.get("AUTOSCALER_TOKEN", "")
        return keep(closing(Client(self.url, token, self.ca_file, warn)))


def examples(*lines: str) -> str:
    # Click rewraps any paragraph that does not start with \b.
    return "\b\nExample:\n" + "\n".join(f"  autoscaler {line}" for line in lines)


def command(
    *lines: str, group: click.Group | None = None
) -> Callable[[Callable[..., Any]], click.Command]:
    """Makes a command of a function, with these examples in its help.

    The function gets the `Deployment` first, and may return an exit status.
    """

    def decorate(function: Callable[..., Any]) -> click.Command:
        name = function.__name__.replace("_", "-")
        # In a group, `tokens_list` becomes `tokens list`.
        name = name.removeprefix(f"{group.name}-") if group else name
        make = group.command if group else click.command
        return make(name, epilog=examples(*lines))(click.pass_obj(function))

    return decorate
