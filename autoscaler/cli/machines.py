"""Commands on single machines, and on the stored fleet as a whole."""

import sys
from typing import TYPE_CHECKING

import click

from autoscaler.cli.base import Deployment, command, json_option
from autoscaler.cli.listing import NODE_COLUMNS
from autoscaler.cli.output import note, print_json, print_table, say

if TYPE_CHECKING:
    from autoscaler.operations.nodes import Machines


def _machines(deployment: Deployment, cluster: str) -> "Machines":
    import structlog

    from autoscaler.operations.nodes import Machines

    if not structlog.is_configured():
        # Else what a driver logs would land in the result.
        structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())
    store, settings = deployment.store, deployment.settings
    return Machines(store, settings, cluster, lambda text: note(f"warning: {text}"))


@command("adopt web old-1 old-2", "adopt web --match cluster_id=4f2a --dry-run")
@click.argument("cluster")
@click.argument("names", metavar="[MACHINE]...", nargs=-1)
@click.option("--match", metavar="KEY=VALUE", multiple=True, help="Only those with this metadata.")
@click.option("--dry-run", is_flag=True, help="List them, and change nothing.")
@json_option
def adopt(
    deployment: Deployment,
    cluster: str,
    names: tuple[str, ...],
    match: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> int:
    """Make running machines a cluster's nodes, which it may then delete."""
    from autoscaler.model.values import plural

    if not all("=" in each[1:] for each in match):
        raise click.UsageError("--match takes KEY=VALUE")
    pairs = [(key, value) for key, _, value in (each.partition("=") for each in match)]
    rows = _machines(deployment, cluster).adopt(names, pairs, dry_run)
    done = [row for row in rows if not row["mark_error"]]
    if as_json:
        print_json(rows)
    elif done:
        print_table(done, NODE_COLUMNS)
        what = f"{plural(len(done), 'machine')} into {cluster}"
        say(f"Would adopt {what}. Nothing was changed." if dry_run else f"Adopted {what}.")
    for row in rows:
        if row["mark_error"]:
            note(f"error: {row['name']} was not adopted: {row['mark_error']}")
    return int(done != rows)


@command("forget web web-3f9a1c07b2d4", "forget web --all")
@click.argument("cluster")
@click.argument("names", metavar="[NODE]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every node of the cluster.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=10,
    metavar="SECONDS",
    help="How long to try to remove each mark. Default: 10.",
)
@json_option
def forget(
    deployment: Deployment,
    cluster: str,
    names: tuple[str, ...],
    every: bool,
    timeout: int,
    as_json: bool,
) -> None:
    """Let nodes go, and leave their machines running."""
    from autoscaler.model.values import plural

    if bool(names) == every:
        raise click.UsageError("name the nodes or give --all, not both")
    rows = _machines(deployment, cluster).forget(names or None, timeout)
    for row in rows:
        if row["mark_error"]:
            note(f"warning: {row['name']} is forgotten, but may keep its mark: {row['mark_error']}")
    if as_json:
        print_json(rows)
    else:
        say(f"Forgot {plural(len(rows), 'node')} of {cluster}. No machine was deleted.")


@command("protect web web-3f9a1c07b2d4")
@click.argument("cluster")
@click.argument("node")
def protect(deployment: Deployment, cluster: str, node: str) -> None:
    """Keep a node from being removed or replaced."""
    row = _machines(deployment, cluster).protect(node, True)
    if row["mark_error"]:
        note(f"warning: only Redis holds it, as the driver did not store it: {row['mark_error']}")
    say(f"Protected {row['name']}.")


@command("unprotect web web-3f9a1c07b2d4")
@click.argument("cluster")
@click.argument("node")
def unprotect(deployment: Deployment, cluster: str, node: str) -> None:
    """Let a protected node be removed again."""
    say(f"Unprotected {_machines(deployment, cluster).protect(node, False)['name']}.")


@command("export > fleet.yaml")
def export(deployment: Deployment) -> None:
    """Print the stored fleet as a file for `apply`, with any secrets in its options."""
    from autoscaler.fleet.dump import dump
    from autoscaler.operations.reports import cluster_names

    # An emptied Redis is an error, and not a fleet that `--prune` would make empty.
    cluster_names(deployment.store)
    # Bytes, because a fleet file is UTF-8 whatever the locale.
    sys.stdout.buffer.write(dump(deployment.store.fleets.read().fleet).encode())
    sys.stdout.flush()
