"""The command that shows what senders have sent."""

import click

from autoscaler.cli.base import Deployment, command, json_option
from autoscaler.cli.output import Columns, moment, print_rows


@command("alarms", "alarms --cluster web --json")
@click.option("--cluster", metavar="CLUSTER", help="Only those that were meant for this cluster.")
@json_option
def alarms(deployment: Deployment, cluster: str | None, as_json: bool) -> None:
    """List the last 1,000 alarms and their fates, newest first."""
    from autoscaler.operations import dead_letters

    columns: Columns = {
        "time": lambda row: moment(row["time"]),
        **{key: key for key in ("sender", "alarm", "state", "cluster", "action", "fate")},
    }
    rows = dead_letters.received(deployment.store, cluster)
    print_rows(rows, columns, as_json=as_json, empty="No alarms.")
