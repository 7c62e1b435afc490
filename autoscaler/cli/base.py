"""Defines what every command shares: its decorator, and the deployment that it is aimed at."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from autoscaler.cli.output import note, warn

if TYPE_CHECKING:
    from autoscaler.config.settings import Settings
    from autoscaler.operations.base import Context, Operation

R = TypeVar("R")

INTERRUPTED = 130
PATH = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Deployment:
    """Runs operations for a command. Nothing is read or connected until it is needed."""

    def __init__(self, config_file: Path | None) -> None:
        self.config_file = config_file

    @cached_property
    def settings(self) -> "Settings":
        import logging

        from autoscaler.config.load import load_settings

        # Without a handler, a library's warnings would land beside the command's one line.
        logging.basicConfig(handlers=[logging.NullHandler()])
        return load_settings(self.config_file)

    @property
    def is_configured(self) -> bool:
        from autoscaler.config.load import find_file

        return bool(self.config_file or find_file(readable=True))

    def run(self, operation: "Operation[R]", progress: Callable[[str], None] = note) -> R:
        self._context.progress = progress
        return self._context.run(operation)

    @cached_property
    def _context(self) -> "Context":
        from autoscaler.operations.local import local_context

        return click.get_current_context().with_resource(local_context(self.settings, warn))


def examples(*lines: str) -> str:
    # Click rewraps any paragraph that does not start with \b.
    return "\b\nExample:\n" + "\n".join(f"  autoscaler {line}" for line in lines)


def command(*lines: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Makes a command of a function, with these examples in its help.

    The function gets the `Deployment` first, and may return an exit status.
    """

    def decorate(function: Callable[..., Any]) -> click.Command:
        name = function.__name__.replace("_", "-")
        return click.command(name, epilog=examples(*lines))(click.pass_obj(function))

    return decorate
