"""Paging loses and repeats no row, while rows come and go."""

import pytest
from msgspec.structs import replace

from autoscaler.model.access import AuditDetail, AuditEntry, AuditResult, Role
from autoscaler.model.alarms import Message
from autoscaler.model.errors import BadInput
from autoscaler.model.values import new_id
from autoscaler.operations.actions import ListActions
from autoscaler.operations.audit import ListAudit
from autoscaler.operations.clusters import ListClusters, Pause, Resume
from autoscaler.operations.dead_letters import ListAlarms, ListDeadLetters, PurgeDeadLetters
from autoscaler.operations.hosts import ListHosts
from autoscaler.operations.nodes import ListNodes
from autoscaler.operations.tokens import CreateToken, ListTokens, RevokeToken
from autoscaler.transport import intake
from tests.helpers.fleets import cluster, host

NAMES = [f"n{number}" for number in range(1, 8)]


def check_pages(rig, listing, key, between=lambda _last: None):
    """Pages by twos. `between` gets each page's last row, and may remove it and add others."""
    before = [row[key] for row in rig.run(listing)]
    assert len(before) > 4
    seen, cursor = [], None
    while True:
        page = rig.run(replace(listing, limit=2, cursor=cursor))
        seen += [row[key] for row in page]
        if not (cursor := page.cursor):
            break
        assert len(seen) < 100
        between(page[-1])
    assert [each for each in seen if each in before] == before
    assert len(set(seen)) == len(seen)


def test_clusters_and_hosts(rig):
    def apply(gone=None):
        names[:] = [f"a{new_id()}", *(name for name in names if name != gone)]
        rig.apply(*map(cluster, names), hosts=list(map(host, names)), prune=True)

    names = list(NAMES)
    apply()
    for listing in ListClusters(), ListHosts():
        check_pages(rig, listing, "name", lambda row: apply(row["name"]))


def test_nodes(rig):
    def exchange(row):
        assert rig.scale("scale_in", row["cluster"], nodes=[row["id"]]).change == -1
        rig.scale("scale_out", row["cluster"])

    rig.apply(*map(cluster, ["web", "web-2", "web2"]))
    for name in "web", "web-2", "web2":
        rig.scale("resize", name, size=3)
    check_pages(rig, ListNodes(), "id", exchange)


def test_tokens(rig):
    def exchange(row):
        rig.run(RevokeToken(row["name"]))
        rig.run(CreateToken(f"a{row['name']}", Role.VIEWER))

    for name in NAMES:
        rig.run(CreateToken(name, Role.VIEWER))
    check_pages(rig, ListTokens(), "name", exchange)


def test_alarms_and_dead_letters(rig):
    def arrive(_row=None):
        rig.deliver({"cluster": new_id(), "action": "scale_out"})

    rig.apply(cluster())
    intake.record(rig.store, [Message(b'{"alarm": "%s"}' % name.encode()) for name in NAMES])
    check_pages(rig, ListAlarms(), "alarm", arrive)
    for _ in NAMES:
        arrive()
    check_pages(rig, ListDeadLetters(), "id", lambda row: rig.run(PurgeDeadLetters((row["id"],))))


@pytest.mark.parametrize("noted", [False, True])
def test_a_history_whose_alarms_a_worker_takes_meanwhile(rig, noted):
    def go_on(_row):
        if noted:
            rig.run(Pause("web"))
            rig.run(Resume("web"))
        rig.scale()

    rig.apply(cluster())
    rig.scale()
    for _ in NAMES:
        rig.send()
    check_pages(rig, ListActions("web"), "id", go_on)


def test_an_audit_log_that_was_written_at_once_by_a_clock_that_jumps(rig):
    rig.apply(cluster())
    for number, offset in enumerate([0, 0, 0, 0, -2, 1, -1, 0, 0, 0, 3, 0]):
        rig.jump(offset)
        entry = AuditEntry(
            new_id(), rig.store.now(), "a", "pause", "", AuditResult.OK, (AuditDetail("x"),)
        )
        rig.store.audit.add(entry, None, minor=number % 3 == 0, logged=True)
    check_pages(rig, ListAudit(), "id", lambda _row: rig.run(Pause("web")))


def test_a_clock_that_was_once_ahead_does_not_misdate_later_audit_entries(rig):
    rig.apply(cluster()).jump(365 * 86400)
    rig.run(Pause("web", "ahead"))
    rig.jump(-365 * 86400)
    rig.run(Pause("web", "right"))
    right, ahead, applied = rig.run(ListAudit())
    assert right["detail"].endswith("right")
    assert applied["time"] <= right["time"] < ahead["time"]


@pytest.mark.parametrize("cursor", ["x", "ü", "e30=", "W10=", "W1siYSJdLFtdXQ=="])
def test_a_made_up_cursor_is_bad_input(rig, cursor):
    with pytest.raises(BadInput, match="cursor"):
        rig.run(ListTokens(cursor=cursor))
