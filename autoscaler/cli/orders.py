"""Commands by which an operator steps in."""

import click

from autoscaler.cli.base import Deployment, command, json_option
from autoscaler.cli.explaining import headline
from autoscaler.cli.output import Columns, moment, print_json, print_rows, say

_BODY_SHOWN = 50


@command("cooldowns", "cooldowns --clear web")
@click.option("--clear", metavar="CLUSTER", help="Lift this cluster's cooldowns and back-off.")
@json_option
def cooldowns(deployment: Deployment, clear: str | None, as_json: bool) -> None:
    """List running cooldowns, or lift a cluster's."""
    from autoscaler.model.values import duration
    from autoscaler.operations import reports, scaling

    if clear is not None:
        lifted = scaling.clear_cooldowns(deployment.store, deployment.settings, clear)
        if as_json:
            print_json({"cluster": clear, "lifted": lifted})
        else:
            say(f"Lifted {', '.join(lifted) or 'nothing'} in {clear}.")
        return
    columns: Columns = {
        "cluster": "cluster",
        "policy": "policy",
        "since": lambda row: moment(row["since"]),
        "left": lambda row: duration(left) if (left := row["seconds_left"]) else "no expiry",
        "key": "key",
    }
    print_rows(reports.cooldowns(deployment.store), columns, as_json=as_json, empty="No cooldowns.")


@command('pause web --reason "storage upgrade"', "pause web --only scale-in --for 3600")
@click.argument("cluster")
@click.option("--reason", metavar="TEXT", default="", help="Shown wherever the pause is.")
@click.option("--only", type=click.Choice(["scale-out", "scale-in"]), help="Pause one direction.")
@click.option(
    "--for", "seconds", type=click.IntRange(1, 10**9), metavar="SECONDS", help="Then resume."
)
def pause(
    deployment: Deployment, cluster: str, reason: str, only: str | None, seconds: int | None
) -> None:
    """Start no create or delete in a cluster, but for a resize."""
    from autoscaler.operations import scaling

    scaling.pause(deployment.store, deployment.settings, cluster, reason, only, seconds)
    alarms = f"{only} alarms" if only else "alarms"
    until = f"for {seconds} s, or until" if seconds else "until"
    say(f"Paused {cluster}. Its {alarms} are rejected {until} `autoscaler resume {cluster}`.")


@command("resume web")
@click.argument("cluster")
def resume(deployment: Deployment, cluster: str) -> None:
    """Let a paused cluster scale again."""
    from autoscaler.operations import scaling

    was_paused = scaling.resume(deployment.store, deployment.settings, cluster)
    say(f"Resumed {cluster}." if was_paused else f"{cluster} was not paused.")


@command("cancel 9f2c4e1ab07d3356")
@click.argument("action_id")
def cancel(deployment: Deployment, action_id: str) -> None:
    """End an unfinished action, and delete the nodes that it was still creating.

    ACTION_ID is from `history`. The id of a recent message works too.
    """
    from autoscaler.operations import scaling

    say(headline(scaling.cancel(deployment.store, deployment.settings, action_id)))


@command("dead-letters", "dead-letters 1773064931000-0 --replay")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--replay", is_flag=True, help="Send them again, each with its id and time.")
@click.option("--purge", is_flag=True, help="Delete them.")
@json_option
def dead_letters(
    deployment: Deployment, ids: tuple[str, ...], replay: bool, purge: bool, as_json: bool
) -> int:
    """List, replay or purge messages that could not be used.

    With no ID, it takes all of them.
    """
    from autoscaler.model.values import shorten
    from autoscaler.operations import dead_letters

    if replay and purge:
        raise click.UsageError("give --replay or --purge, not both")
    store = deployment.store
    columns: Columns = {"id": "id", "outcome": "outcome", "note": "note"}
    if replay:
        rows = dead_letters.replay(store, deployment.settings, ids)
    elif purge:
        rows = dead_letters.purge(store, ids)
    else:
        rows = dead_letters.listed(store, ids)
        columns = {
            "id": "id",
            "received": lambda row: moment(row["received_at"]),
            "body": lambda row: row["body"] if ids else shorten(row["body"], _BODY_SHOWN),
            "reason": "reason",
        }
    print_rows(rows, columns, as_json=as_json, empty="No dead letters.")
    return int(any(row.get("outcome") == "kept" for row in rows))
