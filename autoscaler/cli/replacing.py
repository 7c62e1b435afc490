"""Commands that replace nodes: some of a cluster's, or all on a host."""

from collections.abc import Sequence
from typing import Any

import click

from autoscaler.cli.base import INTERRUPTED, Deployment, command
from autoscaler.cli.explaining import headline, print_preview
from autoscaler.cli.output import Row, note, print_json, say
from autoscaler.cli.scaling import exit_status, node_option, scale, sending, wait_for
from autoscaler.model.errors import AutoscalerError, Unavailable

_batch = click.option(
    "--batch",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Nodes of a cluster to replace at once. Default: 1.",
)
_every = click.option("--all", "every", is_flag=True, help="Every host of this name.")


@command("replace web --outdated --batch 2 --wait", "replace web --node web-3f9a1c07b2d4")
@click.argument("cluster")
@node_option
@click.option("--outdated", is_flag=True, help="Every node that an earlier profile made.")
@_batch
@click.option("--delete-first", is_flag=True, help="Delete each node before its successor is made.")
@sending
def replace(deployment: Deployment, **options: Any) -> int:
    """Replace nodes. Each leaves once its successor is ready."""
    if bool(options["nodes"]) == options["outdated"]:
        raise click.UsageError("give either --node or --outdated")
    return scale(deployment, action="replace", **options)


@command("drain kvm-01 --dry-run", "drain kvm-01 --wait")
@click.argument("host")
@_every
@_batch
@sending
def drain(
    deployment: Deployment,
    host: str,
    every: bool,
    dry_run: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **fields: Any,
) -> int:
    """Disable a host, and replace its nodes elsewhere.

    HOST is a name, or NAME/NODENAME. With --wait, it exits with 0 only if the host is empty.
    """
    from autoscaler.operations import hosts as draining
    from autoscaler.operations import reports, scaling

    store, settings = deployment.store, deployment.settings
    hosts = draining.hosts_named(store, host, every=every)
    fields |= {"action": "replace", "host": host}
    names = draining.clusters_on(store, host) if dry_run else draining.drain(store, host, hosts)
    alarms = [scaling.stamp(store, fields | {"cluster": name}) for name in names]
    for each in (record.cluster for record in store.clusters.read_many(names)):
        if each.profile.placement == "driver":
            note(f"warning: the back end places {each.name}'s nodes, so disable {host} there too")
    actions: list[Row] = []
    if dry_run:
        from autoscaler.operations.dry_run import preview
        from autoscaler.operations.rehearsal import Rehearsal

        rehearsal = Rehearsal(store, settings.pools, [each.key for each in hosts])
        actions = [preview(store, settings, alarm, rehearsal) for alarm in alarms]
    else:
        try:
            sent = [scaling.send(store, settings, alarm) for alarm in alarms]
        except Unavailable as error:
            raise AutoscalerError(f"{error}; {host} is disabled, so drain it again") from error
        if wait or timeout:
            for message in sent:
                if (action := wait_for(deployment, message, timeout)) is None:
                    return INTERRUPTED
                actions.append(action)
        else:
            actions = [message.summary() for message in sent]
            if any(message.no_worker for message in sent):
                note(f"warning: {reports.NO_WORKER}")

    ended = bool(wait or timeout) and not dry_run
    left = [node for node in reports.nodes(store, host=host) if ended or node["protected"]]
    if as_json:
        print_json({"host": host, "actions": actions, "left": left})
    else:
        _print_drain(host, actions, left, dry_run, ended)
    if dry_run:
        return int(bool(left) or any(map(exit_status, actions)))
    return int(ended and bool(left))


def _print_drain(
    host: str, actions: list[Row], left: Sequence[Row], dry_run: bool, ended: bool
) -> None:
    for action in actions:
        if dry_run:
            print_preview(action, closing="")
        else:
            sent = f"Sent replace for {action['cluster']} as message {action['message_id']}."
            say(headline(action) if ended else sent)
    for node in left:
        state = "protected" if node["protected"] else f"still {node['status']}"
        say(f"{node['name']} of {node['cluster']} is {state}, and left on {host}.")
    if dry_run:
        say(f"Would disable {host}. Nothing was changed.")
    else:
        state = "" if not ended else ", but not empty" if left else " and empty"
        say(f"{host} is disabled{state}. `autoscaler undrain {host}` puts it back.")


@command("undrain kvm-01")
@click.argument("host")
@_every
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
def undrain(deployment: Deployment, host: str, every: bool, dry_run: bool) -> None:
    """Let a drained host take new nodes again. None moves back."""
    from autoscaler.model.fleet import host_label
    from autoscaler.operations import hosts as draining

    hosts = draining.hosts_named(deployment.store, host, every=every)
    if not dry_run:
        draining.undrain(deployment.store, deployment.settings, host, hosts)
    for each in hosts:
        state = "enabled" if each.enabled else "disabled still, as the fleet says so"
        say(f"{host_label(each.key)} {'would be' if dry_run else 'is'} {state}.")
