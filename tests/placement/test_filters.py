from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler import plugins
from autoscaler.model.fleet import Aggregate, Host
from autoscaler.model.placement import NODES, Demand, HostQuery, PoolNames
from autoscaler.placement.filters.reservation import INSTANCE_RESERVATION
from autoscaler.placement.index import HostIndex
from autoscaler.placement.placer import Placer


def place(hosts, aggregates=(), *, count=1, tried=(), used=(), hypervisor="kvm", **demand):
    index = HostIndex(hosts, aggregates)
    for name, resource, amount in used:
        index.set_used((name, name), resource, amount)
    request = HostQuery(Demand("shop", hypervisor, **demand), frozenset(tried))
    return Placer(index, plugins.filter_types(), PoolNames()).place(request, count)


def host(name="h", **fields):
    return Host(name, name, **fields)


def group(name, zone=None, **metadata):
    metadata = {key.replace("owner", "blazar:owner"): value for key, value in metadata.items()}
    return Aggregate(name, zone, metadata, ("h",))


HINT = {"hints": {"reservation": ("other", "p")}}
LEASE = {"extra_specs": {INSTANCE_RESERVATION: "r"}}


@pytest.mark.parametrize(
    ("aggregates", "demand", "passes"),
    [
        ([group("rack", "east")], {}, True),
        ([group("freepool")], {}, False),
        ([group("p", "blazar:p", owner="shop")], {}, False),
        ([], {"hints": {"reservation": ("",)}}, True),
        ([], HINT, False),
        ([group("p", "blazar_p", owner="shop")], HINT, True),
        ([group("p", "blazar_p", owner="lab")], HINT, False),
        ([group("p", "blazar_p", owner="lab", shop="guest")], HINT, True),
        ([group("p", "blazar_p", shop="")], HINT, False),
        ([group("p", "east", owner="shop")], HINT, False),
        ([group("p", "blazar_p"), group("q", "blazar_q", owner="shop")], HINT, False),
        ([group("p", "blazar_p", owner="shop")], HINT | LEASE, True),
        ([], LEASE, False),
        ([group("freepool"), group("i", reservation="r", owner="shop")], LEASE, True),
        ([group("i", reservation="r", filter_tenant_id="lab, shop")], LEASE, True),
        ([group("i", reservation="r", filter_tenant_id="shopping")], LEASE, False),
        ([group("i", reservation="r"), group("j", owner="shop")], LEASE, False),
    ],
)
def test_reservation(aggregates, demand, passes):
    assert place([host()], aggregates, **demand).rejected == ({} if passes else {"reservation": 1})


@pytest.mark.parametrize(
    ("specs", "passes"),
    [
        ({"arch": "arm", "capabilities:nic:gbps": ">= 25"}, True),
        ({"arch": "arm", "capabilities:nic:gbps": "> 25"}, False),
        ({"capabilities:arch:deeper": "arm"}, False),
        ({"gpu": "s!= a"}, False),
        ({"hw:policy": ">= nonsense", "affinity_id": "g"}, True),
    ],
)
def test_capability(specs, passes):
    placement = place([host(capabilities={"arch": "arm", "nic": {"gbps": 25}})], extra_specs=specs)
    assert placement.rejected == ({} if passes else {"capability": 1})


def test_hosts_whose_facts_python_calls_equal_are_judged_apart():
    hosts = [host(repr(value), capabilities={"x": value}) for value in (True, 1.0, 1)]
    assert place(hosts, extra_specs={"x": "1"}, count=3).hosts == [("1", "1")] * 3


@pytest.mark.parametrize(
    ("offered", "tags", "wanted", "passes"),
    [
        (" QEMU ", (), "kvm", True),
        ("hypervisor", (), "qemu", True),
        ("esxi", (), "ESXi", True),
        ("esxi", (), "kvm", False),
        ("container", (), "pod", True),
        ("kvm", ("container",), "pod", True),
        ("kvm", (), "pod", False),
        ("kvm", ("container",), "container", False),
    ],
)
def test_hypervisor(offered, tags, wanted, passes):
    placement = place([host(hypervisor=offered, tags=tags)], hypervisor=wanted)
    assert placement.rejected == ({} if passes else {"hypervisor": 1})


def test_retry_goes_by_the_pair():
    placement = place([Host("h", "a"), Host("h", "b")], tried=[("h", "a"), ("gone", "b")])
    assert (placement.hosts, placement.rejected) == ([("h", "b")], {"retry": 1})


@pytest.mark.parametrize(
    ("wanted", "used", "passes"),
    [
        ({"cpu": 115}, 0, True),
        ({"cpu": 116}, 0, False),
        ({"cpu": 115}, 1, False),
        ({"gpu": 1}, 0, False),
    ],
)
def test_capacity(wanted, used, passes):
    big = host(resources={"cpu": 110}, reserved={"cpu": 10}, allocation_ratios={"cpu": 1.15})
    placement = place([big], used=[("h", "cpu", used)], resources=wanted)
    assert placement.rejected == ({} if passes else {"capacity": 1})


def test_a_host_counts_under_the_first_filter_that_it_fails():
    hosts = [host("a", enabled=False, hypervisor="xen"), host("b", hypervisor="xen"), host("c")]
    placement = place(hosts, resources={"cpu": 1}, tried=[("b", "b")])
    assert placement.rejected == {"enabled": 1, "hypervisor": 1, "capacity": 1}
    assert "b: it runs xen, not kvm" in [stage.example for stage in placement.stages]


def test_nodes_that_need_nothing_spread_by_number():
    placement = place([host("a"), host("b")], used=[("a", NODES, 2)], count=4)
    assert [name for name, _ in placement.hosts] == ["b", "b", "a", "b"]


AMOUNTS = st.fixed_dictionaries({"cpu": st.integers(0, 9), "ram": st.integers(0, 9)})


@given(
    st.lists(st.tuples(AMOUNTS, st.integers(0, 3)), max_size=8),
    st.dictionaries(st.sampled_from(["cpu", "ram"]), st.integers(1, 3), min_size=1),
    st.integers(0, 12),
)
def test_weighing_agrees_with_choosing_one_node_at_a_time(fleet, wanted, count):
    totals = {f"h{at}": total for at, (total, _) in enumerate(fleet)}
    before = [(f"h{at}", "cpu", amount) for at, (_, amount) in enumerate(fleet)]
    used = Counter({(name, resource): amount for name, resource, amount in before})

    def free(name, resource):
        return totals[name][resource] - used[name, resource]

    expected = []
    for _ in range(count):
        if fits := [h for h in totals if all(free(h, r) >= n for r, n in wanted.items())]:
            best = max(fits, key=lambda h: min(Fraction(free(h, r), totals[h][r]) for r in wanted))
            expected.append((best, best))
            used.update({(best, resource): amount for resource, amount in wanted.items()})
    hosts = [host(name, resources=total) for name, total in reversed(totals.items())]
    assert place(hosts, used=before, resources=wanted, count=count).hosts == expected
