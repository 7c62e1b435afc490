"""Every built-in driver, under the system-call restrictions of the shipped worker unit."""

import pickle
import shlex
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from autoscaler import plugins
from autoscaler.drivers import Machine, hello
from tests.helpers import libvirtd, nova, pve, seccomp
from tests.helpers.incus import Incus
from tests.helpers.lab import Lab
from tests.helpers.servers import find_program

pytestmark = pytest.mark.slow

UNIT = (Path(__file__).parents[2] / "etc/systemd/autoscaler-worker@.service").read_text()
MACHINE = Machine("ns", "web", "a1", "web-a1", "h1", "h1", None, {"vcpus": 1}, {})
BUILT_IN = [
    name
    for name, kind in plugins.installed("drivers").items()
    if kind.__module__.startswith("autoscaler.")
]
EVERY_VERB = """
import contextlib, pickle, sys
from autoscaler import plugins
from autoscaler.drivers import Unsupported
from autoscaler.drivers.contract import Bench

name, options, template = pickle.loads(bytes.fromhex(sys.argv[1]))
bench = Bench(plugins.installed("drivers")[name](**options), template)
bench.driver.check()
machine = bench.create(bench.new())
try:
    bench.expect(machine, machine)
    with contextlib.suppress(Unsupported):
        bench.driver.mark(machine, True, 60)
        bench.found(machine)
        bench.driver.discover(60)
finally:
    bench.delete(machine)
bench.expect(machine)
"""


def confined(code, *arguments, unit=UNIT):
    analyze = find_program("systemd", "AUTOSCALER_TEST_SYSTEMD_ANALYZE", "systemd-analyze")
    return seccomp.run(unit, analyze, sys.executable, "-c", code, *arguments)


@pytest.fixture
def case(request, tmp_path):
    """A driver's name, its options and a machine that it can create, as one argument."""

    def packed(machine=MACHINE, **options):
        return pickle.dumps((request.param, options, machine)).hex()

    match request.param:
        case "exec":
            yield packed(command=shlex.split(Lab(tmp_path).command))
        case "incus":
            size = {"vcpus": 1, "memory_mb": 512}
            machine = replace(MACHINE, resources=size, options={"image": "web/12"})
            # A socket's path must be shorter than pytest's folders are.
            with tempfile.TemporaryDirectory() as folder, closing(Incus(["h1"])) as server:
                yield packed(machine, **server.listen_on_socket(Path(folder) / "unix.socket"))
        case "process":
            command = sys.executable, "-I", hello.__file__, "{port}"
            yield packed(command=command, state_dir=tmp_path)
        case "proxmox":
            with pve.Pve(tmp_path) as server:
                yield packed(pve.machine(user_data="x"), **server.options())
        case "openstack":
            with nova.Nova(tmp_path) as cloud:
                yield packed(replace(MACHINE, options=nova.OPTIONS), **cloud.options())
        case "libvirt":
            with libvirtd.Libvirtd() as virt:
                profile = {"resources": libvirtd.RESOURCES, "options": libvirtd.OPTIONS}
                machine = replace(MACHINE, connection=virt.uri, **profile)
                yield packed(machine, connections=virt.uri, stop_timeout=0.001)
        case _:
            yield packed()


@pytest.mark.parametrize("case", BUILT_IN, indirect=True)
def test_a_driver_works_in_the_workers_sandbox(case):
    done = confined(EVERY_VERB, case)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("case", ["openstack"], indirect=True)
def test_a_unit_without_netlink_is_blamed_and_the_clouds_file_is_not(case):
    done = confined(EVERY_VERB, case, unit=UNIT.replace("AF_NETLINK", ""))
    said = done.stderr.splitlines()[-1]
    assert "Address family not supported" in said
    assert "must include AF_NETLINK" in said
    assert "clouds.yaml" not in said


@pytest.mark.parametrize(
    "code",
    [
        "import os; os.setpriority(os.PRIO_PROCESS, 0, 19)",
        "import mmap; mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)",
    ],
)
def test_the_sandbox_refuses_what_the_unit_forbids(code):
    assert "PermissionError" in confined(code).stderr
