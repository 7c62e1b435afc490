"""What commands are made of."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from autoscaler.config.settings import Settings
    from autoscaler.store.store import Store

INTERRUPTED = 130
_MIGRATION_WAIT = 30
PATH = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Deployment:
    """What a command is aimed at. Nothing is read or connected until it is used."""

    def __init__(self, config_file: Path | None) -> None:
        self.config_file = config_file

    @cached_property
    def settings(self) -> "Settings":
        import logging

        from autoscaler.config.load import load_settings

        # Without a handler, a library's warnings would land beside the command's one line.
        logging.basicConfig(handlers=[logging.NullHandler()])
        return load_settings(self.config_file)

    @cached_property
    def store(self) -> "Store":
        from autoscaler.store.store import Store

        store = Store(self.settings)
        store.redis.migration_wait = _MIGRATION_WAIT
        click.get_current_context().call_on_close(store.redis.close)
        return store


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
