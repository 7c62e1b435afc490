import json

import pytest

from autoscaler import FleetError, Planner
from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import Profile
from autoscaler.model.placement import PoolNames


def grow(name, enabled=True, **adjustment):
    properties = {"event": "scale_out", "adjustment": adjustment}
    return {"name": name, "type": "scaling", "enabled": enabled, "properties": properties}


FLEET = {
    "hosts": [{"name": name, "resources": {"vcpus": 4}} for name in "ab"],
    "aggregates": [{"name": "spare", "hosts": ["a"]}],
    "clusters": [
        {
            "name": "web",
            "min_size": 1,
            "profile": {"driver": "anything", "resources": {"vcpus": 2}},
            "policies": [grow("big", number=3, cooldown=60), grow("small"), grow("off", False)],
        }
    ],
}


@pytest.fixture(scope="module")
def planner():
    return Planner.from_dict(FLEET, max_nodes_per_cluster=10)


@pytest.mark.parametrize(
    ("action", "arguments", "code", "count"),
    [
        ("CLUSTER-SCALE-OUT", {}, "ok", 3),
        ("scale_out", {"count": " 2"}, "ok", 2),
        ("scale_out", {"count": True}, "invalid_count", 0),
        ("scale_out", {"count": 7}, "above_max", 0),
        ("scale_out", {"seconds_since_last_op": 59.9}, "cooldown", 0),
        ("scale_out", {"seconds_since_last_op": 60}, "ok", 3),
        ("scale_out", {"policy": "small"}, "ok", 1),
        ("scale_out", {"policy": "off"}, "unknown_policy", 0),
        ("scale_in", {}, "ok", 1),
        ("resize", {"target": 9, "seconds_since_last_op": 0}, "ok", 5),
        ("resize", {"target": 4}, "no_change", 0),
        ("resize", {"target": 0}, "below_min", 0),
    ],
)
def test_decide(planner, action, arguments, code, count):
    decision = planner.decide("web", action, size=4, **arguments)
    assert (decision.code, decision.count) == (code, count)


def test_place_gives_what_fits_and_changes_nothing(planner):
    for _ in range(2):
        assert planner.place("web", count=5).hosts == [("a", "a"), ("b", "b")] * 2
    assert planner.place("web", tried=[["a", "a"]]).rejected == {"retry": 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.decide("db", "scale_out", 1), "unknown cluster 'db'; the fleet has: web"),
        (lambda p: p.decide("web", "grow", 1), "the action must"),
        (lambda p: p.decide("web", "pause", 1), "the action must"),
        (lambda p: p.decide("web", "resize", 1), "target"),
        (lambda p: p.decide("web", "scale_in", 1, target=1), "target"),
        (lambda p: p.decide("web", "scale_in", -1), "size must"),
        (lambda p: p.decide("web", "scale_in", 1, value="high"), "value must"),
        (lambda p: p.decide("web", "scale_in", 1, seconds_since_last_op=-1), "0 or more"),
        (lambda p: p.place("web", count=1.5), "count must"),
        (lambda p: p.place("web", tried=["ab"]), "pairs"),
    ],
)
def test_bad_arguments(planner, call, message):
    with pytest.raises(BadInput, match=message):
        call(planner)


def test_from_file_takes_the_settings(tmp_path):
    file = tmp_path / "fleet.json"
    file.write_text(json.dumps(FLEET))
    planner = Planner.from_file(str(file), pools=PoolNames(aggregate_freepool_name="spare"))
    assert planner.place("web").rejected == {"reservation": 1}
    with pytest.raises(FleetError, match="min_size"):
        Planner.from_file(file, max_nodes_per_cluster=0)


def test_digest_of_a_profile_never_changes():
    """Nodes store it, so a release that changed it would call every one of them outdated."""
    profile = Profile("lab", resources={"vcpus": 2}, options={"b": [1], "a": "x"})
    assert profile.digest == "e50d7a8c4e814286"
