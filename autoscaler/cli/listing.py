"""Commands that list what is stored."""

import itertools
from collections.abc import Iterable, Iterator

import click

from autoscaler.cli.base import Deployment, command, json_option
from autoscaler.cli.output import (
    Columns,
    Row,
    moment,
    note,
    print_json,
    print_rows,
    print_table,
    say,
)

_STATUSES = "pending", "succeeded", "partial", "failed", "rejected", "skipped"
_HISTORY_LINES = 20


def _host(row: Row) -> str | None:
    from autoscaler.model.fleet import host_label

    return host_label((row["host"], row["nodename"])) if row["host"] else None


def _state(row: Row) -> str:
    flags = {
        "unhealthy": not row["healthy"],
        "health unknown": row["health"] == "unknown",
        **{key: row[key] for key in ("protected", "outdated")},
    }
    return ", ".join([row["status"], *(flag for flag, holds in flags.items() if holds)])


NODE_COLUMNS: Columns = {
    "name": "name",
    "id": "id",
    "cluster": "cluster",
    "host": _host,
    "status": _state,
    "address": "address",
    "created": lambda row: moment(row["created_at"]),
}


@command("status", "status web --json")
@click.argument("cluster", required=False)
@json_option
def status(deployment: Deployment, cluster: str | None, as_json: bool) -> None:
    """List clusters, what is wrong with them, and what would stop an alarm now."""
    from autoscaler.operations import reports

    rows = reports.status(deployment.store, deployment.settings, cluster)
    columns: Columns = {
        "cluster": "name",
        "size": "size",
        "min": "min_size",
        "max": lambda row: None if row["max_size"] == -1 else row["max_size"],
        "pending": "pending",
        "blocked": "blocked",
    }
    troubled = [row for row in rows if row["conditions"]]
    if as_json or not troubled:
        print_rows(rows, columns, as_json=as_json, empty="No clusters.")
        return
    troubled.sort(key=lambda row: row["conditions"][0]["severity"] != "unsafe")
    columns = {"cluster": "name", "condition": _worst_condition, **columns}
    print_table(troubled + [row for row in rows if not row["conditions"]], columns)
    for row in troubled:
        # Asked about one cluster, it tells everything.
        for each in row["conditions"][: None if cluster else 1]:
            say()
            since = moment(each["since"])
            say(f"{row['name']}: {each['code']} ({each['severity']}) since {since}", bold=True)
            say(f"  {each['message']}")
            say(f"  {each['advice']}")


def _worst_condition(row: Row) -> str | None:
    if not (found := row["conditions"]):
        return None
    return f"{found[0]['code']} +{len(found) - 1}" if found[1:] else str(found[0]["code"])


@command("nodes web", "nodes --host kvm-01")
@click.argument("cluster", required=False)
@click.option("--host", metavar="HOST", help="Only those on this host.")
@json_option
def nodes(deployment: Deployment, cluster: str | None, host: str | None, as_json: bool) -> None:
    """List nodes, oldest first in each cluster."""
    from autoscaler.operations import reports
    from autoscaler.store.clusters import BrokenRecord

    store = deployment.store
    rows = reports.nodes(store, cluster, host)
    absent = set(reports.cluster_names(store, cluster)) - {row["cluster"] for row in rows}
    for record in store.clusters.read_all(sorted(absent)):
        if isinstance(record, BrokenRecord):
            note(f"warning: the nodes of {record.cluster} are left out: {record}")
    columns = NODE_COLUMNS
    if any(row["error"] for row in rows):
        columns = {**columns, "error": "error"}
    print_rows(rows, columns, as_json=as_json, empty="No nodes.")


@command("hosts")
@json_option
def hosts(deployment: Deployment, as_json: bool) -> None:
    """List hosts, how much of each is claimed, and which cannot be reached."""
    from autoscaler.model.fleet import host_label
    from autoscaler.operations import reports

    rows = reports.hosts(deployment.store)
    away: Columns = {"unreachable since": lambda row: moment(row["unreachable_since"])}
    columns: Columns = {
        "host": lambda row: host_label((row["name"], row["nodename"])),
        "hypervisor": "hypervisor",
        "zone": "zone",
        "enabled": lambda row: "yes" if row["enabled"] else "drained" if row["drained"] else "no",
        **(away if any(row["unreachable_since"] for row in rows) else {}),
        "nodes": "nodes",
        "used": lambda row: ", ".join(
            f"{name} {row['used'][name]}/{total}" for name, total in row["capacity"].items()
        ),
    }
    print_rows(rows, columns, as_json=as_json, empty="No hosts.")


@command("history web", "history web --status failed --json")
@click.argument("cluster")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Default: {_HISTORY_LINES} lines of the table, or all as JSON.",
)
@click.option("--status", "wanted", type=click.Choice(_STATUSES, case_sensitive=False))
@json_option
def history(
    deployment: Deployment, cluster: str, limit: int | None, wanted: str | None, as_json: bool
) -> None:
    """List a cluster's actions, newest first.

    The table folds neighbours that ended alike and changed nothing into the newest of them.
    """
    from autoscaler.operations import reports

    rows = reports.history(deployment.store, cluster, wanted)
    if as_json:
        print_json(rows[:limit])
        return
    shown = list(_folded(rows))[: limit or _HISTORY_LINES]
    columns: Columns = {
        "id": "id",
        "received": lambda row: moment(row["received_at"]),
        "action": "action",
        "status": "status",
        "code": lambda row: f"{row['code']} x{row['times']}" if row["times"] > 1 else row["code"],
        "size": lambda row: (
            f"{row['size_before']} -> {row['size_after']}" if row["count"] else row["size_after"]
        ),
        "reason": "reason",
    }
    print_rows(shown, columns, as_json=False, empty="No actions.")
    if older := len(rows) - sum(row["times"] for row in shown):
        say(f"… and {older} older; --limit shows more.")


def _folded(rows: Iterable[Row]) -> Iterator[Row]:
    def likeness(row: Row) -> object:
        changed = row["count"] or row["replaced"]
        return row["id"] if changed else (row["action"], row["status"], row["code"])

    for _, (newest, *others) in itertools.groupby(rows, likeness):
        yield {**newest, "times": 1 + len(others)}
