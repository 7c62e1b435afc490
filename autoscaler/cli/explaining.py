"""An action in plain words, whether it has happened or is only foreseen."""

import click

from autoscaler.cli.base import Deployment, command, json_option
from autoscaler.cli.output import Columns, Row, print_json, print_table, say


@command("explain 9f2c4e1ab07d3356")
@click.argument("action_id")
@json_option
def explain(deployment: Deployment, action_id: str, as_json: bool) -> None:
    """Say why an action ended as it did, and why on those hosts.

    ACTION_ID is from `history`. The id of a recent message works too.
    """
    from autoscaler.operations import reports

    action = reports.explain(deployment.store, deployment.settings, action_id)
    (print_json if as_json else print_explanation)(action)


def headline(action: Row, tense: str = "") -> str:
    code = "" if action["code"] == "ok" else f" ({action['code']})"
    size = f", size {action['size_before']} -> {action['size_after']}" if action["count"] else ""
    what = f"{action['action']} of {action['cluster']}"
    return f"{what} {tense}{action['status']}{code}{size}: {action['reason']}"


def print_explanation(action: Row) -> None:
    say(headline(action))
    facts = {
        "action_id": action["id"],
        **action["message"],
        "received": action["received_at"],
        "finished": action["finished_at"],
    }
    _heading("Raised by the autoscaler itself" if facts.pop("automatic") else "The alarm")
    for name, value in facts.items():
        value = ", ".join(value) if isinstance(value, list) else value
        if value is not None and value is not False and value != "":
            say(f"  {name.replace('_', ' '):11} {'yes' if value is True else value}")
    _print_decision(action)
    attempts: Columns = {
        "call": "verb",
        "node": "node",
        "host": "host",
        "result": lambda row: "failed" if row["error"] else "done",
        "why": lambda row: row["why"] + (f"; error: {row['error']}" if row["error"] else ""),
    }
    _section("Attempts", action["attempts"], attempts)
    if action["attempts_omitted"]:
        say(f"  … and {action['attempts_omitted']} more, which are not kept.")
    if action["blocked"]:
        _heading("What holds the cluster up")
        say(f"  {action['blocked']}")


def print_preview(action: Row, closing: str = "Nothing was changed.") -> None:
    say(f"Dry run: {headline(action, 'would end as ')}")
    _print_decision(action)
    _section("New nodes would go to", action["hosts"], {"host": "host", "why": "why"})
    _section("Would remove", action["victims"], {"node": "name", "host": "host", "why": "why"})
    say()
    if action["duplicate_of"]:
        say(f"But this id would be dropped as a duplicate of the action {action['duplicate_of']}.")
    if action["pending"]:
        say(f"Unfinished actions come first ({action['pending']}), and may change the answer.")
    if closing:
        say(closing)


def _print_decision(action: Row) -> None:
    verdicts: Columns = {"hook": "hook", "policy": "policy", "verdict": "effect", "why": "reason"}
    _section("What the policies said", action["verdicts"], verdicts)
    if cooldown := action["cooldown"]:
        _heading("The cooldown")
        say(f"  {cooldown['policy']} cools down while Redis has the key {cooldown['key']}")
        if cooldown["running"]:
            say(f"  To lift it: autoscaler cooldowns --clear {action['cluster']}")
            say(f"  or in redis-cli: DEL {cooldown['key']}")
            say("  To pass it once, scale with --force.")
        else:
            say("  That key is gone by now.")
    stages: Columns = {
        "filter": "filter",
        "rejected": "rejected",
        "left": "left",
        "e.g.": "example",
    }
    for number, placement in enumerate(action["placements"], 1):
        again = f", round {number}" if number > 1 else ""
        _section(f"Hosts left after each filter{again}", placement, stages)


def _section(title: str, rows: list[Row], columns: Columns) -> None:
    if rows:
        _heading(title)
        print_table(rows, columns, indent="  ")


def _heading(title: str) -> None:
    say()
    say(f"{title}:", bold=True)
