"""One history, played through the live system and through `simulate`, gives the same actions."""

from collections import Counter

import pytest

from tests.helpers.fleets import cluster, host, policy, scaling
from tests.helpers.simulation import simulate, tracking

pytestmark = pytest.mark.slow

LOADS = [100, 190, 380, 380, 700, 900, 900, 900, 900, 200, 100, 100, 100, 60, 60, 300, 300]
# Room for six nodes.
HOSTS = [host("h1", 6, zone="az1"), host("h2", 6, zone="az2")]
STEPS = [{"to": 96, "number": 1}, {"from": 96, "number": 2}]


def percent(load, size):
    return min(load / size, 100)


def sound(system, value):
    if value <= 80:
        system.scale(alarm="scale_out", state="ok")
    if not 40 <= value <= 80:
        action = "scale_out" if value > 80 else "scale_in"
        system.scale(action, alarm=action, value=value)


def outcome(actions):
    """Of all but the first, which set the starting size."""
    actions = sorted(actions, key=lambda action: action.number)[1:]
    refused = (each.code for each in actions if each.status not in ("succeeded", "skipped"))
    return [(a.size_before, a.size_before + a.change) for a in actions if a.change], Counter(
        refused
    )


def simulated(folder, loads, web):
    row = simulate(folder, loads, web, "--start", 2, hosts=HOSTS)[0]
    assert row["actions"] > 2
    assert row["refusals"]
    return [(c["size_before"], c["size_after"]) for c in row["changes"]], row["refusals_by_code"]


def test_real_processes(deploy, tmp_path):
    # A minute is not waited for here, so the one cooldown outlasts the history either way.
    grow = policy("grow", "step", event="scale_out", steps=STEPS)
    web = cluster("web", grow, scaling("shrink", "scale_in", "own", cooldown=3600), driver="noop")
    live = deploy().apply(web, hosts=HOSTS).up()
    live.scale("resize", size=2)
    for load in LOADS:
        sound(live, percent(load, len(live.nodes())))
    assert outcome(live.history()) == simulated(tmp_path, LOADS, web)


@pytest.mark.parametrize("tracks", [False, True])
def test_with_time_passing(rig, tmp_path, tracks):
    alarms = scaling(number=2, cooldown=90), scaling("shrink", "scale_in", cooldown=150)
    policies = [tracking(stabilization=150, warmup=90)] if tracks else alarms
    zones = policy("zones", "zone_placement", zones=[{"name": "az1"}, {"name": "az2"}])
    web = cluster("web", *policies, zones)
    rig.apply(web, hosts=HOSTS).scale("resize", size=2)
    rig.wait(200)
    for load in LOADS:
        value = percent(load, rig.size())
        rig.measure(value) if tracks else sound(rig, value)
        rig.wait(60, step=30)
    assert outcome(rig.history()) == simulated(tmp_path, LOADS, web)
