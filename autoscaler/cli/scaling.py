"""Commands that send an alarm."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from autoscaler.cli.base import INTERRUPTED, Deployment, command, json_option
from autoscaler.cli.explaining import headline, print_preview
from autoscaler.cli.output import Row, note, print_json, progress, say
from autoscaler.model.errors import AutoscalerError

if TYPE_CHECKING:
    from autoscaler.services.control import Sent

_count = click.option(
    "--count", type=click.IntRange(min=1), metavar="N", help="Override the policy's step."
)
_policy = click.option("--policy", metavar="NAME", help="Ask only this policy for the step.")
_SHARED = (
    click.option("--id", metavar="ID", help="The message's id. One id scales once."),
    click.option("--reason", metavar="TEXT", help="Why, for `explain`."),
    click.option("--force", is_flag=True, help="Skip cooldowns, and nothing else."),
    click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing."),
    click.option("--wait", is_flag=True, help="Follow the action to its end."),
    click.option(
        "--timeout",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="Wait, but no longer than this. The action goes on.",
    ),
    json_option,
)


def _shared(function: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_SHARED):
        function = option(function)
    return function


@command("scale-out web --count 2 --wait")
@click.argument("cluster")
@_count
@_policy
@_shared
def scale_out(deployment: Deployment, **options: Any) -> int:
    """Add nodes to a cluster."""
    return _scale(deployment, action="scale_out", **options)


@command("scale-in web --dry-run")
@click.argument("cluster")
@_count
@_policy
@_shared
def scale_in(deployment: Deployment, **options: Any) -> int:
    """Remove nodes from a cluster."""
    return _scale(deployment, action="scale_in", **options)


@command("resize web 5 --wait")
@click.argument("cluster")
@click.argument("size", type=click.IntRange(min=0))
@_shared
def resize(deployment: Deployment, **options: Any) -> int:
    """Bring a cluster to a size, despite cooldowns or a pause."""
    return _scale(deployment, action="resize", **options)


def _scale(
    deployment: Deployment,
    dry_run: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **fields: Any,
) -> int:
    from autoscaler.services import control, reports

    store, settings = deployment.store, deployment.settings
    alarm = control.stamp(store, fields)
    if dry_run:
        preview = control.preview(store, settings, alarm)
        (print_json if as_json else print_preview)(preview)
        return _exit_status(preview)

    sent = control.send(store, settings, alarm)
    if wait or timeout:
        longest = settings.worker.alarm_max_age + settings.worker.action_timeout
        return _wait(deployment, sent, timeout or longest, as_json)
    if sent.no_worker:
        note(f"warning: {reports.NO_WORKER}")
    if as_json:
        print_json(sent.summary())
    elif sent.duplicate_of:
        say(
            f"The id {alarm.id} is a duplicate: only the earlier action {sent.duplicate_of} counts."
        )
    else:
        say(f"Sent {alarm.action} for {alarm.cluster} as message {alarm.id}.")
    return 0


def _wait(deployment: Deployment, sent: "Sent", timeout: float, as_json: bool) -> int:
    from autoscaler.services.control import follow

    goes_on = f"the action goes on: see `autoscaler history {sent.alarm.cluster}`"
    try:
        with progress() as show:
            action = follow(deployment.store, sent, timeout, show)
    except KeyboardInterrupt:
        note(f"Stopped waiting, but {goes_on}")
        return INTERRUPTED
    except AutoscalerError as error:
        raise AutoscalerError(f"{error}; the message was sent, and {goes_on}") from error
    if action["duplicate"]:
        note(f"The id {sent.alarm.id} is a duplicate, so this is the earlier action.")
    if as_json:
        print_json(action)
    else:
        say(headline(action))
        say(f"More: autoscaler explain {action['id']}")
    return _exit_status(action)


def _exit_status(action: Row) -> int:
    return 0 if action["status"] in ("succeeded", "skipped") else 1
