"""The migration from format 1 to format 2, when it is cut short, raced, or met by the release."""

import os
import re
import signal
import time
from contextlib import contextmanager

import pytest

from tests.helpers.servers import wait_for
from tests.upgrade import checks, data, views
from tests.upgrade.proxy import StallingProxy
from tests.upgrade.site import Site
from tests.upgrade.versions import kill_with_children


def schema(site):
    return site.redis.get(site.key("schema")).decode()


def migrate_afresh(site, stored):
    """Migrates the release's data in one go, and returns the requests that this took."""
    data.load(site.redis, stored.dumped)
    with StallingProxy(site.server.port) as proxy:
        done = site.version.wait(begin_migration(site, proxy))
    assert (done.status, schema(site)) == (0, "2"), done
    return proxy.requests


def begin_migration(site, proxy):
    return site.version.begin("--config-file", site.configure("proxy.conf", proxy.url), "migrate")


@contextmanager
def stalled_migration(site, stored, step):
    """Starts to migrate the release's data, and stalls it once Redis has done so many requests."""
    data.load(site.redis, stored.dumped)
    with StallingProxy(site.server.port, step) as proxy:
        job = begin_migration(site, proxy)
        try:
            assert proxy.stalled.wait(30), f"it made only {proxy.requests}"
            yield job, proxy
        except BaseException:
            # The proxy cannot close while its client lives.
            os.kill(job.pid, signal.SIGKILL)
            raise


def kill_migration(site, stored, step):
    with stalled_migration(site, stored, step) as (job, _):
        os.kill(job.pid, signal.SIGKILL)
        assert site.version.wait(job).status == -signal.SIGKILL


def records(site):
    """All but the audit log, in which each `migrate` that gets so far leaves its own entry."""
    return {
        path: value for path, value in data.contents(site.redis).items() if ":audit" not in path[0]
    }


def check_all_equal(site, stored, first, results):
    """Compares results with `first`, but for what a second uninterrupted migration changes too."""
    migrate_afresh(site, stored)
    varying = data.differences(first, records(site))
    # Only random stamps and times may differ from one run to the next.
    for path, values in varying.items():
        texts = [each.decode() if isinstance(each, bytes) else str(each) for each in values]
        assert re.fullmatch(r"[0-9a-f.-]+", "".join(texts)), (path, values)
    for step, result in results.items():
        found = data.differences(first, result).items()
        assert {p: pair for p, pair in found if p not in varying or ... in pair} == {}, step


@pytest.fixture(scope="module", autouse=True)
def waiting_command(new, stored, rabbit_server, tmp_path_factory):
    """A command that meets format 1 and no worker. It waits while the other tests run."""
    with Site(new, tmp_path_factory.mktemp("waiting"), rabbit_server, stored.namespace) as site:
        data.load(site.redis, stored.dumped)
        yield site, records(site), time.time(), site.start("resume", "paused")


def test_migrate_changes_nothing_that_commands_show(site, stored):
    site.run("migrate")
    assert schema(site) == "2"
    migrated = records(site)
    site.run("migrate")
    assert data.differences(migrated, records(site)) == {}
    shown = views.read(site)
    assert views.changes(stored.views, shown) == {}
    assert shown["nodes"].keys() == stored.views["nodes"].keys()

    site.up()
    checks.check_actions_finish(site, stored)


def test_migrate_leaves_an_empty_redis_empty(make_site, new):
    site = make_site(new)
    site.run("migrate")
    assert site.redis.keys() == []


def test_a_migration_that_is_killed_at_any_step_can_be_run_again(site, stored):
    steps = range(1, len(migrate_afresh(site, stored)) + 1)
    first, results, formats = records(site), {}, {}
    assert site.redis.llen(site.key("audit:changes:")) == 1
    for step in steps:
        kill_migration(site, stored, step)
        formats[step] = schema(site)
        site.run("migrate")
        results[step] = records(site)
    assert list(dict.fromkeys(formats.values())) == ["1", "migrating-to-2", "2"]
    check_all_equal(site, stored, first, results)

    # A worker takes up one that was killed halfway.
    unfinished = [step for step in steps if formats[step] == "migrating-to-2"]
    kill_migration(site, stored, unfinished[len(unfinished) // 2])
    site.up()
    checks.check_records_are_kept(site, stored)
    checks.check_actions_finish(site, stored)
    checks.check_rules_still_hold(site, stored)


def test_a_migration_that_is_overtaken_at_any_step_undoes_nothing(site, stored):
    for step in range(1, len(migrate_afresh(site, stored)) + 1):
        with stalled_migration(site, stored, step) as (job, proxy):
            site.run("migrate")
            site.run("resume", "paused")
            overtaken = records(site)
            proxy.resume()
            done = site.version.wait(job)
        assert done.status == 0, (step, done)
        assert data.differences(overtaken, records(site)) == {}, step


def test_running_services_of_the_release_wait_and_touch_nothing(site, stored, release, new):
    site.lab.rule("create", "hold")
    site.lab.rule("delete", "hold")
    site.endpoint.held = {("joining", "after_create"), ("leaving", "before_delete")}
    site.endpoint.held.add(("grace", "after_delete"))
    site.version = release
    old = site.up()
    wait_for(lambda: site.lab.ledger(verb="create", cluster="placing"))

    site.version = new
    site.run("migrate")
    migrated = data.contents(site.redis)
    # Calls that the old worker began now end, and it must not store their results.
    site.lab.lift()
    site.endpoint.held = set()
    wait_for(lambda: site.lab.machines(cluster="placing"))
    sent = site.send("paused", "scale_out")

    def has_met_format_2(process, part):
        lines = process.log.read_text().splitlines()
        return any(f'"{part}"' in line and "holds format 2" in line for line in lines)

    for process, part in [(old[0], "engine"), (old[0], "intake"), (old[1], "placement")]:
        wait_for(lambda process=process, part=part: has_met_format_2(process, part))
    site.version = release
    for words in (["status"], ["resume", "paused"], ["apply", site.write_fleet()]):
        done = site.cli(*words)
        assert (done.status, "holds format 2" in done.stderr) == (1, True), done
    assert [process.poll() for process in old] == [None, None]
    assert data.differences(migrated, data.contents(site.redis)) == {}

    # The old worker stays, and must leave the alarm and the clusters to the new one.
    kill_with_children(old[1])
    site.version = new
    site.up()
    assert site.outcome("paused", sent)["code"] == "paused"
    checks.check_actions_finish(site, stored)


def test_a_command_that_meets_no_worker_says_what_to_run(waiting_command):
    site, before, began, process = waiting_command
    assert process.wait(90) == 1
    assert "autoscaler migrate" in process.log.read_text()
    assert process.log.stat().st_mtime - began > 29
    assert data.differences(before, data.contents(site.redis)) == {}
