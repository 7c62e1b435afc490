"""The command line with no service running: help, errors, fleet files and output."""

import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from autoscaler import cli
from autoscaler.cli.main import main
from autoscaler.model.alarms import Message
from autoscaler.transport import intake
from tests.helpers.cli import fleet_file, refusal, rows, run
from tests.helpers.deployment import write_config
from tests.helpers.fleets import cluster, host, scaling
from tests.helpers.ports import LOOPBACK, free_port


def imported(*words):
    command = [sys.executable, "-X", "importtime", "-m", "autoscaler", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.fixture
def unconfigured(monkeypatch, tmp_path):
    monkeypatch.delenv("AUTOSCALER_CONFIG", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr("autoscaler.config.locate.SYSTEM_FILE", tmp_path / "absent")


@pytest.mark.parametrize("name", main.commands)
def test_each_command_has_an_example_and_is_documented(name):
    assert name in run(None, name, "--help").stdout.partition("Example:")[2]
    assert f"`{name}" in (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()


def test_help_lists_each_command_once_under_a_heading_on_one_line():
    sections = run(None, "--help").stdout.partition("\n\nServices:")[2].partition("Example:")[0]
    listed = re.findall(r"(?m)^  (\S+) .*\.$", sections)
    assert sorted(listed) == sorted(main.commands)
    assert "..." not in sections


def test_no_module_has_a_command_that_is_under_no_heading():
    outer = list(main.commands.values())
    offered = outer + [inner for each in outer for inner in getattr(each, "commands", {}).values()]
    defined = [
        value
        for module in pkgutil.iter_modules(cli.__path__, "autoscaler.cli.")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, click.Command) and value is not main
    ]
    assert set(defined) == set(offered)


def test_commands_import_only_what_they_need(deploy):
    assert not imported("--help") & {"rich", "msgspec", "redis", "oslo_config", "numpy"}
    web = deploy().apply(cluster())
    modules = imported("--config-file", web.config, "status")
    assert "redis" in modules
    assert not modules & {"oslo_messaging", "numpy", "kombu"}


def test_bad_usage_is_one_harmless_line():
    assert "--count" in refusal(None, "scale-out", "web", "--count", "0")
    assert r"\x1b[2J" in refusal(None, "hosts", "\x1b[2J\nmore")


def test_validate_needs_no_configuration_but_uses_one(unconfigured, tmp_path):
    path, config = fleet_file(tmp_path, cluster()), tmp_path / "autoscaler.conf"
    assert "4 hosts, 0 aggregates, 1 cluster" in run(None, "validate", path).stdout
    nowhere = f"{LOOPBACK}:{free_port()}"
    sections = {"DEFAULT": {"transport_url": f"rabbit://{nowhere}/"}}
    write_config(config, sections | {"redis": {"url": f"redis://{nowhere}"}})
    assert "driver lab" in refusal(None, "--config-file", config, "validate", path)
    assert "cannot be read" in refusal(None, "validate", tmp_path / "absent.yaml")
    assert "no configuration" in refusal(None, "status")
    assert "cannot reach Redis" in refusal(None, "--config-file", config, "status", status=1)


def test_apply_writes_only_what_changed(deploy, tmp_path):
    web = deploy()
    path = fleet_file(tmp_path, cluster())
    assert "added 4 hosts: h1, h2, h3, h4" in run(web, "apply", path, "--dry-run").stdout
    assert "no fleet has been applied" in refusal(web, "status", status=1)
    assert rows(web, "apply", path)["written"]
    version = web.store.fleets.read().version
    assert run(web, "apply", path).stdout == "Nothing to change.\n"
    assert web.store.fleets.read().version == version
    path = fleet_file(tmp_path, cluster(max_size=5), hosts=[host("h1")])
    assert "cluster web:\n  max_size: 10 -> 5\n" in run(web, "apply", path, "--dry-run").stdout
    assert run(web, "apply", path, "--prune").stdout.splitlines() == [
        "changed 1 cluster: web (max_size)",
        "changed 1 host: h1 (zone)",
        "removed 3 hosts: h2, h3, h4",
        "Applied.",
    ]


def test_an_empty_first_fleet_is_written_and_listings_say_that_they_are_empty(deploy):
    web = deploy().apply(hosts=[])
    for listing in "status", "nodes", "hosts", "cooldowns", "dead-letters":
        assert run(web, listing).stdout.startswith("No ")
        assert rows(web, listing) == []


def test_apply_stores_nothing_while_the_broker_is_away(deploy, tmp_path):
    web = deploy(sections={"DEFAULT": {"transport_url": f"rabbit://{LOOPBACK}:{free_port()}/"}})
    assert "RabbitMQ" in refusal(web, "apply", fleet_file(tmp_path, cluster()), status=1)
    assert not web.store.fleets.read().version


def test_apply_checks_the_options_of_drivers(deploy, tmp_path):
    web = deploy(sections={"driver:lab": {"timeout": "soon"}})
    assert "timeout" in refusal(web, "apply", fleet_file(tmp_path, cluster()))


def test_apply_keeps_what_another_apply_stored_meanwhile(deploy, tmp_path, monkeypatch):
    web = deploy().apply(cluster())

    def overtake(_publisher):
        monkeypatch.undo()
        web.apply(cluster("db"))

    monkeypatch.setattr(type(web.context.publisher()), "backlog", overtake)
    run(web, "apply", fleet_file(tmp_path, cluster("mail")))
    assert web.store.clusters.names() == ["db", "mail", "web"]


def test_cooldowns_are_listed_retimed_and_cleared(deploy):
    web = deploy().apply(cluster("web", scaling(cooldown=100), scaling("other")))
    web.redis.set(web.store.cooldown_key("web", "grow"), "2026-03-09T14:02:11.000Z", ex=100)
    web.redis.set(web.store.cooldown_key("web", "other"), "\x1b[2J")
    web.apply(cluster("web", scaling(cooldown=5000), scaling("other")))
    grow, other = rows(web, "cooldowns")
    assert 100 < grow["seconds_left"] <= 5000
    assert other["seconds_left"] is None
    assert r"\x1b[2J" in run(web, "cooldowns").stdout
    assert "the cooldown of grow" in run(web, "cooldowns", "--clear", "web").stdout
    assert rows(web, "cooldowns") == []


def test_status_names_the_first_thing_that_blocks(deploy):
    web = deploy().apply(cluster("web", scaling(cooldown=100)))
    web.redis.set(web.store.cooldown_key("web", "grow"), "now", ex=100)
    run(web, "pause", "web", "--reason", "[bold]disks[/] \x1b[31m")
    assert "no worker is alive" in rows(web, "status", "web")[0]["blocked"]
    web.store.announce("worker", "imagined", 600)
    assert r"paused: [bold]disks[/] \x1b[31m" in run(web, "status").stdout
    run(web, "resume", "web")
    assert "policy grow is cooling down" in rows(web, "status")[0]["blocked"]
    run(web, "cooldowns", "--clear", "web")
    assert "no filter worker" in rows(web, "status")[0]["blocked"]
    web.store.announce("filter-worker", "imagined", 600)
    assert rows(web, "status")[0]["blocked"] is None


def test_unknown_names_are_refused_before_anything_is_sent(deploy):
    web = deploy().apply(cluster())
    for command in "scale-out", "status", "nodes", "history", "pause", "resume", "explain":
        assert "there is no" in refusal(web, command, "w\udcffb")
    assert "there is no dead letter 1-0" in refusal(web, "dead-letters", "1-0", "--purge")
    assert "longer than" in refusal(web, "scale-out", "web", "--id", "x" * 300)


def test_history_folds_and_limits_only_the_table(deploy):
    web = deploy().apply(cluster())
    for command in ["pause", "resume"] * 11 + ["pause"] * 3:
        run(web, command, "web")
    listed = rows(web, "history", "web")
    _, newest, *others, footer = run(web, "history", "web").stdout.splitlines()
    assert len(listed) == 25
    assert newest.startswith(listed[0]["id"])
    assert "ok x3" in newest
    assert len(others) == 19
    assert "3 older" in footer
    assert rows(web, "history", "web", "--limit", 2) == listed[:2]
    assert rows(web, "history", "web", "--status", "failed") == []


def test_a_long_listing_is_whole_and_a_closed_pipe_is_quiet(deploy, tmp_path):
    web, names = deploy(), [f"{'long-' * 40}{n:04}" for n in range(2000)]
    applied = run(web, "apply", fleet_file(tmp_path, hosts=[host(name) for name in names]))
    assert "and 1990 more" in applied.stdout
    assert [line.split()[0] for line in run(web, "hosts").stdout.splitlines()[1:]] == names
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*web.command, "hosts"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_letter_stays_unless_the_broker_has_all_of_it(deploy):
    web = deploy().apply(cluster())
    padded = b'{"cluster": "web", "action": "scale_out"}' + b" " * 2**20
    compressed = Message(b"\x1f\x8b\x08", defect="it has a compression header")
    intake.record(web.store, [Message(padded), compressed, Message(b"rubbish")])
    away = deploy(sections={"DEFAULT": {"transport_url": f"rabbit://{LOOPBACK}:{free_port()}/"}})
    assert "RabbitMQ" in refusal(away, "dead-letters", "--replay", status=1)
    outcomes = [row["outcome"] for row in rows(web, "dead-letters", "--replay", status=1)]
    assert outcomes == ["kept", "kept", "replayed"]
    first, second = rows(web, "dead-letters")
    run(web, "dead-letters", first["id"], "--purge")
    assert rows(web, "dead-letters") == [second]
