"""Tests what the engine relies on in every driver, as a pytest suite for drivers' authors."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from autoscaler.drivers.base import Driver, Scope, Unsupported
from autoscaler.model.fleet import Host
from autoscaler.model.nodes import Created, Listed, Listing, Machine
from autoscaler.model.values import new_id


class Bench:
    """Calls a driver as the engine does, and remembers what must be deleted afterwards."""

    def __init__(self, driver: Driver, template: Machine) -> None:
        self.driver, self.timeout = driver, driver.timeout
        self.template = replace(template, cluster=f"contract-{new_id()[:6]}")
        self.machines: list[Machine] = []

    def new(self, **changes: str) -> Machine:
        id_ = new_id()
        self.machines.append(replace(self.template, id=id_, name=f"contract-{id_[:8]}", **changes))
        return self.machines[-1]

    def create(self, machine: Machine) -> Machine:
        """Creates a machine, and returns it as later calls name it."""
        made = self.driver.create(machine, self.timeout)
        assert made is None or isinstance(made, str | Created), "create returned something else"
        return replace(machine, ref=made.ref) if isinstance(made, Created) else machine

    def delete(self, machine: Machine) -> None:
        self.driver.delete(machine, self.timeout)

    def scope(self, machine: Machine) -> Scope:
        name, nodename = machine.host, machine.nodename
        hosts = [Host(name, nodename or name, connection=machine.connection)] if name else []
        return Scope(machine.namespace, machine.cluster, hosts)

    def refs(self, machine: Machine) -> list[str | None]:
        """Lists the `ref` of each copy of a machine. It is empty if the driver cannot list."""
        listing = self.driver.list(self.scope(machine), self.timeout) or Listing()
        return [each.ref for each in listing.machines if each.id == machine.id]

    def delete_twins(self, machine: Machine) -> None:
        """Deletes all copies but the first, and checks that each call removes just its own."""
        refs = self.refs(machine)
        while len(refs) > 1:
            assert all(refs), f"list gave twins without a ref: {refs}"
            assert len(set(refs)) == len(refs), f"list gave twins with the same ref: {refs}"
            try:
                self.driver.delete_copy(replace(machine, ref=refs.pop()), self.timeout)
            except Unsupported:
                raise AssertionError("list gave twins, and there is no delete_copy") from None
            left = self.refs(machine)
            assert Counter(left) == Counter(refs), f"list gave {left}, and not {refs}"

    def expect(self, machine: Machine, *present: Machine) -> tuple[Listed, ...]:
        """Checks that a machine's cluster holds just these, if the driver can list."""
        listing = self.driver.list(self.scope(machine), self.timeout)
        if listing is None:
            return ()
        assert not listing.unreachable, f"could not reach {set(listing.unreachable)}"
        got = sorted((each.id, each.name) for each in listing.machines)
        wanted = sorted((each.id, each.name) for each in present)
        assert got == wanted, f"list gave {got}, and not {wanted}"
        return listing.machines

    def found(self, machine: Machine) -> list[Listed]:
        listing = self.driver.find(self.scope(machine), self.timeout)
        return [each for each in listing.machines if each.name == machine.name]


def _at_once(call: Callable[[Machine], object], machine: Machine) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(call, [machine] * 3))


class DriverContract:
    """Tests a driver. Subclass it as `TestSomething`, with fixtures `driver` and `template`.

    `template` is a `Machine` that the driver can create. Each test replaces its id, name and
    cluster, makes up to three real machines, and deletes them.
    """

    @pytest.fixture
    def bench(self, driver: Driver, template: Machine) -> Iterator[Bench]:
        bench = Bench(driver, template)
        yield bench
        for machine in bench.machines:
            bench.delete(machine)

    def test_it_accepts_this_computer(self, driver: Driver) -> None:
        driver.check()

    def test_a_repeated_create_makes_one_machine(self, bench: Bench) -> None:
        machine = bench.new()
        first, second = bench.create(machine), bench.create(machine)
        assert first.ref == second.ref, "the second create gave another ref"
        bench.expect(machine, machine)

    def test_overlapping_creates_make_one_machine(self, bench: Bench) -> None:
        machine = bench.new()
        _at_once(bench.create, machine)
        bench.delete_twins(machine)
        bench.expect(machine, machine)

    def test_delete_copy_removes_only_the_named_copy_of_its_node(self, bench: Bench) -> None:
        machine, other = bench.create(bench.new()), bench.create(bench.new())
        try:
            bench.driver.delete_copy(replace(machine, ref=other.ref), bench.timeout)
        except Unsupported:
            pytest.skip("the driver cannot delete one copy")
        bench.expect(machine, machine, other)
        for _ in range(2):
            bench.driver.delete_copy(machine, bench.timeout)
            bench.expect(machine, other)

    def test_a_repeated_delete_removes_only_its_machine(self, bench: Bench) -> None:
        machine, other = bench.create(bench.new()), bench.create(bench.new())
        for _ in range(2):
            bench.delete(machine)
            bench.expect(machine, other)

    def test_overlapping_deletes_succeed(self, bench: Bench) -> None:
        machine = bench.create(bench.new())
        _at_once(bench.delete, machine)
        bench.expect(machine)

    def test_a_delete_needs_no_answer_from_the_create(self, bench: Bench) -> None:
        machine = bench.new()
        bench.create(machine)
        bench.delete(machine)
        bench.expect(machine)

    def test_deleting_what_never_existed_succeeds(self, bench: Bench) -> None:
        bench.delete(bench.new())

    def test_a_list_holds_one_cluster_of_one_namespace(self, bench: Bench) -> None:
        ours = bench.create(bench.new())
        if not (machines := bench.expect(ours, ours)):
            pytest.skip("the driver cannot list")
        listed = machines[0]
        assert listed.healthy, "a new machine is listed as unhealthy"
        assert not listed.protected, "a new machine is listed as protected"
        assert ours.host is None or listed.host in (None, ours.host), f"it is on {listed.host}"
        # Names that start alike catch a match on a prefix.
        cousin = bench.create(bench.new(cluster=f"{ours.cluster}-2"))
        stranger = bench.create(bench.new(namespace=f"{ours.namespace}-2"))
        for machine in (ours, cousin, stranger):
            bench.expect(machine, machine)

    def test_a_mark_holds_protection(self, bench: Bench) -> None:
        machine = bench.create(bench.new())
        for protected in (True, True, False):
            try:
                bench.driver.mark(machine, protected, bench.timeout)
            except Unsupported:
                pytest.skip("the driver cannot mark")
            got = [each.protected for each in bench.expect(machine, machine)]
            assert got == [protected], f"list gave protected as {got}, and not {protected}"

    def test_a_machine_is_let_go_found_and_adopted(self, bench: Bench) -> None:
        machine = bench.create(bench.new())
        try:
            assert not bench.found(machine), "find gave a machine that has a mark"
            bench.driver.unmark(machine, bench.timeout)
        except Unsupported:
            pytest.skip("the driver cannot find or unmark")
        bench.driver.unmark(machine, bench.timeout)
        bench.expect(machine)
        (found,) = bench.found(machine)
        adopted = replace(machine, cluster=f"{machine.cluster}-2", id=found.id, ref=found.ref)
        bench.machines.append(adopted)
        bench.driver.mark(adopted, False, bench.timeout)
        bench.expect(adopted, adopted)
        assert not bench.found(machine), "find gave a machine that was adopted"
        bench.delete(adopted)
        bench.expect(adopted)
        assert not bench.found(machine), "an adopted machine outlived its delete"
