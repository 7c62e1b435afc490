"""The replays of the ledger find what they are meant to, and excuse no more than the lie."""

from types import SimpleNamespace

import pytest

from autoscaler.model.alarms import Event
from tests.chaos import ledger
from tests.helpers.lab import Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def call(lab, verb, id_=None, cluster="c1"):
    machine = {"id": id_, "name": id_, "host": "h", "resources": {"vcpus": 1}} if id_ else {}
    lab.serve(verb, {"namespace": "n", "cluster": cluster} | machine)


def test_forbidden_deletes(lab):
    for id_ in ("own", "kept", "freed"):
        call(lab, "create", id_)
    call(lab, "create", "theirs", "c10")
    lab.put({"id": "nobody's", "name": "nobody's", "host": "h"})
    for id_ in ("kept", "freed"):
        lab.log("end", "protect", {"id": id_})
    lab.log("start", "unprotect", {"id": "freed"})
    for id_ in ("own", "kept", "freed", "theirs", "nobody's"):
        call(lab, "delete", id_)
    assert set(ledger.forbidden_deletes(lab.ledger())) == {
        "c1 deleted kept, which was protected",
        "c1 deleted theirs, which belonged to c10",
        "c1 deleted nobody's, which belonged to no cluster",
    }


@pytest.mark.parametrize(
    ("does", "on", "hides"),
    [
        ("empty", None, True),
        ("omit", "h", True),
        ("stale", [], True),
        ("omit", "another", False),
        ("unreachable", "h", False),
        ("unhealthy", "h", False),
        ("prefix", None, False),
    ],
)
def test_only_a_listing_that_hid_a_machine_excuses_it(lab, does, on, hides):
    hosts = [SimpleNamespace(name="h", capacity=lambda _: 1)]
    vanished = SimpleNamespace(request=SimpleNamespace(action=Event.VANISH), reason="a is gone")
    call(lab, "create", "a")
    lab.rule("list", does, on=on)
    call(lab, "list")
    call(lab, "create", "b")
    assert bool(ledger.over_committed(lab.ledger(), hosts)) != hides
    assert bool(list(ledger.unexplained_corrections(lab.ledger(), [vanished]))) != hides
    call(lab, "create", "c")
    assert ledger.over_committed(lab.ledger(), hosts) == {("h", "vcpus")}
