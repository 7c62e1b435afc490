"""Defines `nodes`, `adopt`, `forget`, `protect` and `unprotect`."""

import click

from autoscaler.cli.base import Deployment, command
from autoscaler.cli.options import json_option
from autoscaler.cli.output import (
    Columns,
    Row,
    moment,
    note,
    print_json,
    print_result,
    print_rows,
    print_table,
    say,
    warn,
)


def _host(row: Row) -> str | None:
    from autoscaler.model.fleet import host_label

    return host_label((row["host"], row["nodename"])) if row["host"] else None


def _state(row: Row) -> str:
    flags = {
        "unhealthy": not row["healthy"],
        "health unknown": row["health"] == "unknown",
        **{key: row[key] for key in ("protected", "outdated")},
        "busy": row["work"] == "busy",
        "idle": row["work"] == "idle" and not row["done"],
        "done": row["done"],
        "busy time expired": row["busy_until"] and not row["work"],
    }
    return ", ".join([row["status"], *(flag for flag, holds in flags.items() if holds)])


def _probe(row: Row) -> str | None:
    return "passes" if row["probe"] == "healthy" else row["probe_problem"]


_COLUMNS: Columns = {
    "name": "name",
    "id": "id",
    "cluster": "cluster",
    "host": _host,
    "status": _state,
    "address": "address",
    "created": lambda row: moment(row["created_at"]),
}


@command("nodes web", "nodes --host kvm-01")
@click.argument("cluster", required=False)
@click.option("--host", metavar="HOST", help="Only those on this host.")
@json_option
def nodes(deployment: Deployment, cluster: str | None, host: str | None, as_json: bool) -> None:
    """List nodes, oldest first in each cluster."""
    from autoscaler.operations.nodes import ListNodes

    rows = deployment.run(ListNodes(cluster, host))
    columns = _COLUMNS
    if len({(row["cluster"], row["revision"]) for row in rows}) > len({r["cluster"] for r in rows}):
        columns = {**columns, "revision": "revision"}
    if any(row["busy_since"] for row in rows):
        columns = {**columns, "busy since": lambda row: moment(row["busy_since"])}
    if any(row["probe"] for row in rows):
        columns = {**columns, "probe": _probe}
    if any(row["error"] for row in rows):
        columns = {**columns, "error": "error"}
    print_rows(rows, columns, as_json=as_json, empty="No nodes.")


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
    """Make running machines nodes, which their cluster may delete."""
    from autoscaler.model.values import plural
    from autoscaler.operations.marks import AdoptMachines

    if not all("=" in each[1:] for each in match):
        raise click.UsageError("--match takes KEY=VALUE")
    rows = deployment.run(AdoptMachines(cluster, names, match, dry_run))
    done = [row for row in rows if not row["mark_error"]]
    if as_json:
        print_json(rows)
    elif done:
        print_table(done, _COLUMNS)
        what = f"{plural(len(done), 'machine')} into {cluster}"
        say(f"Would adopt {what}. Nothing was changed." if dry_run else f"Adopted {what}.")
    for row in rows:
        if row["mark_error"]:
            note(f"error: {row['name']} was not adopted, as marking it failed: {row['mark_error']}")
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
    from autoscaler.operations.marks import ForgetNodes

    if bool(names) == every:
        raise click.UsageError("name the nodes or give --all, not both")
    rows = deployment.run(ForgetNodes(cluster, names, timeout, every))
    for row in rows:
        if row["mark_error"]:
            warn(f"{row['name']} is forgotten, but may keep its mark: {row['mark_error']}")
    done = f"Forgot {plural(len(rows), 'node')} of {cluster}. No machine was deleted."
    print_result(rows, done, as_json=as_json)


@command("protect web web-3f9a1c07b2d4")
@click.argument("cluster")
@click.argument("node")
def protect(deployment: Deployment, cluster: str, node: str) -> None:
    """Keep a node from being removed or replaced."""
    from autoscaler.operations.marks import ProtectNode

    row = deployment.run(ProtectNode(cluster, node))
    if row["mark_error"]:
        warn(f"only Redis is sure to hold it, as marking the machine failed: {row['mark_error']}")
    say(f"Protected {row['name']}.")


@command("unprotect web web-3f9a1c07b2d4")
@click.argument("cluster")
@click.argument("node")
def unprotect(deployment: Deployment, cluster: str, node: str) -> None:
    """Let a protected node be removed again."""
    from autoscaler.operations.marks import UnprotectNode

    say(f"Unprotected {deployment.run(UnprotectNode(cluster, node))['name']}.")
