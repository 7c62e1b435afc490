"""What the commands that mark machines report and audit, when a mark fails or is overtaken."""

import pytest

from autoscaler.drivers.base import DriverError, Unsupported
from autoscaler.model.errors import AutoscalerError, Unavailable
from autoscaler.operations.audit import ListAudit
from autoscaler.operations.marks import AdoptMachines, ForgetNodes, ProtectNode, UnprotectNode
from autoscaler.operations.nodes import ListNodes
from tests.helpers.fleets import cluster
from tests.helpers.scenarios import imaged

FAILED = "may have changed the mark of a"


@pytest.fixture
def free(rig):
    """Gives a rig with an empty cluster, and the free machines `a` and `b`."""
    rig.apply(cluster())
    for name in "ab":
        rig.cloud.put(name, "h2", cluster=None, name=name)
    return rig


def after_marking_a(rig, monkeypatch, then):
    mark = rig.cloud.mark

    def marked(machine, *arguments):
        mark(machine, *arguments)
        if machine.id == "a":
            then()

    monkeypatch.setattr(rig.cloud, "mark", marked)


def time_out():
    raise DriverError("timed out")


def audited(rig, command):
    rows = rig.run(ListAudit())
    return [(row["result"], row["detail"]) for row in rows if row["command"] == command]


def test_adoption_whose_mark_fails_with_an_effect_is_audited(free, monkeypatch):
    after_marking_a(free, monkeypatch, time_out)
    (row,) = free.run(AdoptMachines("web", ["a"]))
    free.wait(120, step=60)
    assert (row["mark_error"], [node.id for node in free.nodes()]) == ("timed out", ["a"])
    assert audited(free, "adopt") == [("failed", FAILED)]


def test_one_failed_mark_leads_and_fails_that_entry_and_no_later_one(free, monkeypatch):
    after_marking_a(free, monkeypatch, time_out)
    free.run(AdoptMachines("web", ["b", "a"]))
    free.run(ProtectNode("web", "b"))
    ((result, detail),) = audited(free, "adopt")
    assert result == "failed"
    assert detail.startswith(f"{FAILED}; adopted b")
    assert audited(free, "protect") == [("ok", "protected b")]


def test_unprotect_whose_mark_fails_with_an_effect_is_audited(free, monkeypatch):
    free.run(AdoptMachines("web", ["a"]))
    free.run(ProtectNode("web", "a"))
    after_marking_a(free, monkeypatch, time_out)
    with pytest.raises(AutoscalerError, match="timed out"):
        free.run(UnprotectNode("web", "a"))
    assert audited(free, "unprotect") == [("failed", FAILED)]


def test_driver_without_marks_changes_nothing_and_is_not_audited(free, monkeypatch):
    def unsupported(*_):
        raise Unsupported("no marks")

    monkeypatch.setattr(free.cloud, "mark", unsupported)
    (row,) = free.run(AdoptMachines("web", ["a"]))
    assert (row["mark_error"], audited(free, "adopt")) == ("no marks", [])


def test_adoption_reports_a_node_that_a_scale_in_has_taken_meanwhile(free, monkeypatch):
    def list_and_scale_in():
        free.wait(120, step=60)
        free.cloud.broken["delete"] = {"*"}
        free.send("scale_in")
        free.settle()

    after_marking_a(free, monkeypatch, list_and_scale_in)
    (row,) = free.run(AdoptMachines("web", ["a"]))
    (node,) = free.nodes()
    assert row["status"] == node.status != "active"


def test_adoption_reports_the_revision_of_an_apply_that_came_meanwhile(free, monkeypatch):
    after_marking_a(free, monkeypatch, lambda: free.apply(imaged("new")))
    (row,) = free.run(AdoptMachines("web", ["a"]))
    assert [row] == [each | {"mark_error": None} for each in free.run(ListNodes("web"))]


@pytest.mark.parametrize(
    ("command", "verb"),
    [
        (AdoptMachines("web", ["b"]), "mark"),
        (ProtectNode("web", "a"), "mark"),
        (UnprotectNode("web", "a"), "mark"),
        (ForgetNodes("web", ("a",)), "unmark"),
    ],
    ids=lambda each: getattr(each, "command", each),
)
def test_command_that_changes_a_mark_and_cannot_record_is_audited(free, monkeypatch, command, verb):
    def unavailable(*_):
        raise Unavailable("Redis is away")

    def lose_redis(*_):
        monkeypatch.setattr(free.store.clusters, "edit", unavailable)

    free.run(AdoptMachines("web", ["a"]))
    monkeypatch.setattr(free.cloud, verb, lose_redis)
    with pytest.raises(Unavailable):
        free.run(command)
    name = "b" if command.command == "adopt" else "a"
    assert audited(free, command.command)[0] == ("failed", f"may have changed the mark of {name}")


def test_many_failed_marks_hide_no_adoption(free, monkeypatch):
    names = [f"m{number:02}" for number in range(25)]
    for name in names:
        free.cloud.put(name, "h2", cluster=None, name=name)
    mark = free.cloud.mark
    monkeypatch.setattr(
        free.cloud, "mark", lambda m, *rest: time_out() if m.id in names else mark(m, *rest)
    )
    free.run(AdoptMachines("web", [*names, "a"]))
    ((_, detail),) = audited(free, "adopt")
    assert "m19 and 5 more; adopted a" in detail


def test_unprotect_with_no_driver_section_changes_nothing_and_is_not_audited(free, monkeypatch):
    free.run(AdoptMachines("web", ["a"]))
    free.run(ProtectNode("web", "a"))
    monkeypatch.setattr("autoscaler.operations.marks.load_drivers", lambda _: {})
    with pytest.raises(DriverError, match=r"^this configuration has no \[driver:lab\]$"):
        free.context.run(UnprotectNode("web", "a"))
    assert ([node.protected for node in free.nodes()], audited(free, "unprotect")) == ([True], [])
