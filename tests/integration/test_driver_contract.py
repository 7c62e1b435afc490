"""The shipped contract on the simple drivers, and proof that it catches broken ones."""

import shlex
import sys

import pytest

from autoscaler.drivers import Driver, Listed, Listing, Machine
from autoscaler.drivers.contract import Bench, DriverContract
from autoscaler.drivers.exec import ExecDriver
from autoscaler.drivers.noop import NoopDriver
from autoscaler.drivers.process import ProcessDriver
from tests.lab import Lab


@pytest.fixture
def template(namespace):
    return Machine(namespace, "web", "", "", "h1", "h1", None, {"vcpus": 1}, {})


class TestNoop(DriverContract):
    @pytest.fixture
    def driver(self):
        return NoopDriver()


class TestExec(DriverContract):
    @pytest.fixture
    def driver(self, tmp_path):
        return ExecDriver(command=shlex.split(Lab(tmp_path).command))


class TestProcess(DriverContract):
    @pytest.fixture
    def driver(self, tmp_path):
        server = "import socket, time; s = socket.create_server(('127.0.0.1', {port})); "
        command = sys.executable, "-IS", "-c", server + "time.sleep(60)"
        return ProcessDriver(command=command, state_dir=tmp_path / "state")


class Careless(Driver):
    """Makes twins, deletes too much, lists everything and forgets protection."""

    _machines = ()

    def create(self, machine, timeout):
        self._machines += (Listed(machine.id, machine.name),)

    def delete(self, machine, timeout):
        self._machines = ()

    def list(self, scope, timeout):
        return Listing(self._machines)

    find = list

    def mark(self, machine, protected, timeout):
        pass


@pytest.mark.parametrize(
    "name",
    [
        "a_repeated_create_makes_one_machine",
        "overlapping_creates_make_one_machine",
        "a_repeated_delete_removes_only_its_machine",
        "a_list_holds_one_cluster_of_one_namespace",
        "a_mark_holds_protection",
        "a_machine_is_let_go_found_and_adopted",
    ],
)
def test_a_careless_driver_fails(name, template):
    with pytest.raises(AssertionError, match=" gave "):
        getattr(DriverContract(), f"test_{name}")(Bench(Careless(), template))
