"""The choice of victims equals a simple reference, and costs about as much as growing."""

import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autoscaler.engine import victims
from autoscaler.model.actions import Terms
from autoscaler.model.lifecycle import Phase
from autoscaler.model.nodes import Health, Node
from autoscaler.model.placement import Affinity, Claim, Spread
from tests.helpers.fleets import cluster, host, policy

ZONES = {"h1": "a", "h2": "a", "h3": "b", "h4": "b", "h5": "c", "off": "a"}
HOSTS = [host(name, zone=zone, enabled=name != "off") for name, zone in ZONES.items()]


def reference(nodes, terms, digest):
    """Ranks all that are left afresh for each victim."""
    left, spread, order = list(nodes), terms.spread, terms.victim_order
    while candidates := [n for n in left if not n.protected and n.id not in terms.spared]:
        on_host = Counter(node.host for node in left)
        in_zone = Counter(ZONES[node.claim.host] for node in left)
        ranks = {}
        for node in candidates:
            zone, known = ZONES[node.claim.host], node.health is not Health.UNKNOWN
            faults = not known, not node.healthy, node.is_on("off"), node.profile != digest, True
            ranks[node.id] = (
                known,
                -spread.load(zone, in_zone[zone]),
                faults.index(True),
                spread.pull * on_host[node.host],
                order.index(node.id) if node.id in order else len(order),
                -node.created_at,
            )
        victim = min(ranks, key=ranks.get)
        left = [node for node in left if node.id != victim]
        yield victim


def test_victims_are_those_of_the_reference(rig):
    rig.apply(cluster(), hosts=HOSTS)
    digest = rig.store.clusters.read("web").cluster.profile.digest
    mostly = st.sampled_from([True, True, True, False])
    traits = st.tuples(
        st.sampled_from(list(ZONES)),
        st.sampled_from([Health.HEALTHY] * 3 + list(Health)),
        mostly,
        mostly,
    )
    weights = st.dictionaries(st.sampled_from("abc"), st.integers(1, 3), min_size=1)
    spreads = st.builds(Spread, st.none() | weights, st.none() | st.sampled_from(Affinity))

    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    @given(st.lists(traits, min_size=4, max_size=16), spreads, st.randoms(use_true_random=False))
    def check(drawn, spread, random):
        ctx = rig.context.inspect(rig.store.clusters.read("web"))
        nodes = [
            Node(f"n{number}", f"n{number}", Phase.ACTIVE, number, "lab", claim=Claim(on, on, {}),
                 health=health, profile=digest if current else "old", protected=not free)
            for number, (on, health, current, free) in enumerate(drawn)
        ]  # fmt: skip
        for node in nodes:
            ctx.record.nodes.put(node)
        ids = [node.id for node in nodes]
        order = tuple(random.sample(ids, random.randint(0, len(ids))))
        terms = Terms(spread, order, spared=dict.fromkeys(random.sample(ids, 1), "young"))
        count = random.choice([len(ids), random.randint(1, len(ids))])
        chosen = [node.id for node, _ in victims.choose(ctx, count, terms, floor=0)]
        assert chosen == list(reference(nodes, terms, digest))[:count]

    check()


def calls_made(run):
    """Counts the calls of functions, built-in ones too, which no machine's speed changes."""
    count = 0

    def profile(_frame, event, _argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(profile)
    try:
        run()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "policies",
    [
        [policy("near", "affinity", servergroup={"policies": "soft-affinity"})],
        [
            policy("apart", "affinity", servergroup={"policies": "soft-anti-affinity"}),
            policy("zones", "zone_placement", zones=[{"name": "a"}, {"name": "b"}]),
            policy("victims", "deletion", criteria="OLDEST_FIRST"),
        ],
    ],
)
def test_emptying_a_cluster_takes_linear_work_like_growing_it(make_rig, policies):
    def work(size):
        rig = make_rig()
        rig.cloud.concurrency = 0
        hosts = [host(f"h{number}", zone="ab"[number % 2]) for number in range(size // 4)]
        rig.apply(cluster("web", *policies, max_size=size), hosts=hosts)
        growing = calls_made(lambda: rig.scale("resize", size=size))
        assert len(rig.cloud.machines) == size
        emptying = calls_made(lambda: rig.scale("resize", size=0))
        assert rig.cloud.machines == {}
        return growing, emptying

    (_, small), (growing, large) = work(100), work(400)
    assert large < 4.5 * small
    assert large < 2 * growing
