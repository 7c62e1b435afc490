"""The new code opens what the release stored, and finishes what the release began."""

import json

from tests.helpers.servers import wait_for
from tests.upgrade import checks, views
from tests.upgrade.scenario import UNDER_WAY, write_fleet


def test_the_data_was_written_by_the_release(release, stored):
    (machine,) = [json.loads(path.read_text()) for path in (stored.folder / "files").iterdir()]
    assert machine["origin"] == [str(release.path)]
    (action,) = [row for row in stored.views["explain"].values() if row["cluster"] == "custom"]
    (stage,) = [stage for stage in action["placements"][0] if stage["filter"] == "acme_tag"]
    assert str([str(release.path)]) in stage["example"]


def test_a_new_worker_opens_the_data_and_finishes_every_action(site, stored):
    sent_meanwhile = site.send("paused", "scale_in")
    site.up()
    assert site.outcome("paused", sent_meanwhile)["code"] == "paused"
    checks.check_records_are_kept(site, stored)
    assert views.changes(stored.views["alarms"], site.rows("alarms")[::-1]) == {}
    checks.check_actions_finish(site, stored)
    assert site.rows("apply", write_fleet(site, "v2"), "--dry-run")["changes"] == []
    checks.check_rules_still_hold(site, stored)


def test_a_backup_of_the_release_restores_as_it_did_there(make_site, release, site, stored):
    old = make_site(release, stored.namespace)
    site.redis.flushall()
    summaries = [each.rows("restore", stored.backup) for each in (old, site)]
    # Whether the measurement in the inbox counts as pending is left open.
    assert summaries[0].pop("pending") - summaries[1]["pending"] in (0, 1)
    assert views.changes(*summaries) == {}
    nodes = [{node["id"]: node for node in each.rows("nodes")} for each in (old, site)]
    assert nodes[0].keys() == nodes[1].keys()
    assert views.changes(*nodes) == {}
    checks.check_records_are_kept(site, stored)
    for row in stored.views["history"].values():
        if row["message_id"] == UNDER_WAY:
            assert site.action(row["cluster"], UNDER_WAY)["code"] == "cancelled"

    site.lab.put(stored.deleted)
    site.up()
    wait_for(lambda: not site.lab.machines(id=stored.deleted["id"]))
    checks.check_rules_still_hold(site, stored)
    assert {node["id"] for node in site.rows("nodes", "web") if node["status"] == "active"} == (
        stored.node_ids("web", "active")
    )
    assert site.lab.machines(id=stored.forgotten["id"])
