"""Deletes of a domain that has copies on two real daemons, with and without a shared pool."""

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from autoscaler.drivers import DriverError, Machine, Scope
from autoscaler.drivers.libvirt.domain import volume_names
from autoscaler.drivers.libvirt.driver import LibvirtDriver
from autoscaler.model.fleet import Host
from tests.helpers.libvirtd import OPTIONS, RESOURCES, Libvirtd

pytestmark = pytest.mark.slow

NAME = "web-a1"
# libvirt's flags VIR_MIGRATE_PERSIST_DEST and VIR_MIGRATE_UNDEFINE_SOURCE.
PERSISTENT, UNDEFINE_SOURCE = 8, 16
driver = LibvirtDriver(stop_timeout=0.001)


@pytest.fixture(scope="module")
def daemons():
    """The second has a pool of its own, and the first one's too."""
    with Libvirtd() as first, Libvirtd() as second:
        target = f"<target><path>{first.images}</path></target>"
        second.link.storagePoolDefineXML(f"<pool type='dir'><name>shared</name>{target}</pool>")
        yield first, second


@pytest.fixture
def first(daemons):
    yield daemons[0]
    assert [(each.domains(), each.files()) for each in daemons] == [({}, set())] * 2


@pytest.fixture
def second(daemons):
    if not (shared := daemons[1].link.storagePoolLookupByName("shared")).isActive():
        shared.create()
    return daemons[1]


@pytest.fixture
def node(first, second, namespace):
    """A node that runs on the first host."""
    machine = Machine(namespace, "web", "a1", NAME, "h1", "h1", first.uri, RESOURCES, OPTIONS)
    driver.create(machine, 60)
    return replace(machine, fleet_connections=(first.uri, second.uri, "ipmi://of-another-driver"))


@pytest.fixture
def moved(node, second):
    return replace(node, host="h2", nodename="h2", connection=second.uri)


@pytest.fixture
def away(tmp_path):
    return f"qemu+unix:///session?socket={tmp_path}/none"


def move_offline(first, second):
    """Leaves a copy whose state does not tell that the guest has moved."""
    domain = first.domains()[NAME]
    domain.destroy()
    second.link.defineXML(domain.XMLDesc()).create()


MOVES = {
    "live": lambda first, second: first.migrate(NAME, second, PERSISTENT),
    "transient": lambda first, second: first.migrate(NAME, second),
    "undefined": lambda first, second: first.migrate(NAME, second, PERSISTENT | UNDEFINE_SOURCE),
    "offline": move_offline,
}


@pytest.mark.parametrize("how", MOVES)
def test_a_delete_on_the_old_host_leaves_the_guest_its_disk(first, second, node, moved, how):
    MOVES[how](first, second)
    with capture_logs() as logs:
        driver.delete(node, 60)
    assert (first.domains(), first.files()) == ({}, set(volume_names(node)))
    assert second.domains()[NAME].isActive()
    assert [each["event"] for each in logs] == ["volumes kept"]
    driver.delete(moved, 60)


@pytest.mark.parametrize("how", ["live", "offline"])
def test_both_copies_are_listed_and_deleted_in_turn(first, second, node, moved, how):
    MOVES[how](first, second)
    hosts = [Host(each.host, each.host, connection=each.connection) for each in (node, moved)]
    listed = driver.list(Scope(node.namespace, "web", hosts), 60).machines
    assert [(each.id, each.host, each.healthy) for each in listed] == [
        ("a1", "h1", False),
        ("a1", "h2", True),
    ]
    driver.delete(moved, 60)
    assert (list(first.domains()), first.files()) == ([NAME], set())
    driver.delete(node, 60)


def test_a_guest_that_migrated_out_of_sight_keeps_its_disk(first, second, node, moved):
    MOVES["live"](first, second)
    driver.delete(replace(node, fleet_connections=()), 60)
    assert (first.domains(), first.files()) == ({}, set(volume_names(node)))
    driver.delete(replace(moved, fleet_connections=()), 60)


@pytest.mark.parametrize("how", ["offline", "undefined"])
def test_a_disk_stays_while_a_host_that_may_use_it_is_silent(first, second, node, moved, how):
    MOVES[how](first, second)
    copies = list(first.domains())
    with second.frozen(), pytest.raises(DriverError, match="may be running there: no answer"):
        LibvirtDriver(host_timeout=2).delete(node, 60)
    assert (list(first.domains()), first.files()) == (copies, set(volume_names(node)))
    driver.delete(moved, 60)
    driver.delete(node, 60)


def test_a_shut_off_node_is_cleaned_up_once_every_host_answers(first, node, away):
    first.domains()[NAME].destroy()
    with pytest.raises(DriverError, match="answers or leaves the fleet") as caught:
        driver.delete(replace(node, fleet_connections=(f"{away}&password=hunter2",)), 60)
    assert "hunter2" not in str(caught.value)
    driver.delete(node, 60)


@pytest.mark.parametrize(("image", "grace"), [("base.qcow2", 0.001), ("obedient.raw", 1000)])
def test_a_running_node_is_deleted_although_a_host_is_away(first, namespace, away, image, grace):
    options = OPTIONS | {"image": image}
    node = Machine(namespace, "web", "a1", NAME, "h1", "h1", first.uri, RESOURCES, options)
    driver.create(node, 60)
    for _ in range(2):
        LibvirtDriver(stop_timeout=grace).delete(replace(node, fleet_connections=(away,)), 2000)


def test_a_forgotten_copy_keeps_its_disk_even_when_shut_off(first, second, node, moved):
    move_offline(first, second)
    driver.unmark(moved, 60)
    second.domains()[NAME].destroy()
    driver.delete(node, 60)
    assert (first.domains(), first.files()) == ({}, set(volume_names(node)))
    driver.mark(moved, False, 60)
    driver.delete(moved, 60)


def test_twins_in_separate_pools_leave_no_volume(first, second, node, moved):
    second.link.storagePoolLookupByName("shared").destroy()
    driver.create(moved, 60)
    driver.delete(node, 60)
    assert second.domains()[NAME].isActive()
    assert second.files() == set(volume_names(node))
    driver.delete(moved, 60)
