"""`discover`, and the writer of fleet files that it prints with."""

import pytest
from click.testing import CliRunner
from hypothesis import example, given, settings
from hypothesis import strategies as st

from autoscaler.cli.main import main
from autoscaler.fleet.dump import dump
from autoscaler.fleet.load import Context, load_dict, load_files
from autoscaler.model.fleet import Fleet, Host
from tests.helpers.deployment import write_config
from tests.helpers.fleets import cluster, scaling
from tests.helpers.libvirtd import need_extra

pytestmark = pytest.mark.slow

AWKWARD = ["<<", "~", "null", "No", "010", "1.10", "1e3", ".inf", "a:", "a: b", "a #b", "- a", "a,"]
LINES = st.text(" \n#a:-", max_size=8)
TEXT = st.text() | LINES | st.sampled_from([*AWKWARD, "\x85", "\ufeff", "\u2028", "k" * 2000])
LABEL = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=20)
LABEL |= st.sampled_from(AWKWARD)
ANY = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e307, 1e307) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("dump") / "fleet.yaml"

    def read(text):
        path.write_text(text, encoding="utf-8")
        return load_files([path], context=Context()).fleet

    return read


@settings(max_examples=150)
@given(label=LABEL, text=TEXT, value=ANY, ratio=st.floats(1e-9, 1e6))
@example(label="h", text="", value=10**30, ratio=1.0)
@example(label="h", text="", value=[0.0, -0.0, 1, 1.0, True, "1", 1e22], ratio=1e-7)
@example(label="h", text="", value=nested(27), ratio=1.0)
@example(label="h", text="", value=nested(28), ratio=1.0)
@example(label="h", text="", value=nested(31), ratio=1.0)
def test_a_dumped_fleet_reads_back_the_same(read, label, text, value, ratio):
    host = {
        "name": label,
        "tags": [text, label],
        "capabilities": {text: value},
        "resources": {label: 10**15},
        "allocation_ratios": {label: ratio},
        "connection": text,
    }
    data = {
        "hosts": [host, {"name": label, "nodename": f"{label}2", "enabled": False}],
        "aggregates": [{"name": label, "metadata": {text: text}, "hosts": [label]}],
        "clusters": [cluster("010", scaling(number=2), profile={"options": {text: value}})],
    }
    fleet = load_dict(data, context=Context()).fleet
    # By repr, to which 1, 1.0 and True differ.
    assert repr(read(dump(fleet))) == repr(fleet)


def test_a_dump_is_plain_yaml_without_defaults(read):
    host = Host("kvm-01", "kvm-01", tags=("ssd", "no"), resources={"vcpus": 8})
    assert dump(Fleet((host,))) == (
        'hosts:\n- name: kvm-01\n  tags: [ssd, "no"]\n  resources:\n    vcpus: 8\n'
    )
    assert read(dump(Fleet())) == Fleet()


@pytest.fixture
def discover(tmp_path):
    def run(driver, connections=""):
        sections = {
            "DEFAULT": {"transport_url": "rabbit://unused.invalid/"},
            "redis": {"url": "redis://unused.invalid/0"},
            "driver:kvm": {"type": "libvirt", "connections": connections},
        }
        write_config(tmp_path / "conf", sections)
        return CliRunner().invoke(main, ["--config-file", f"{tmp_path}/conf", "discover", driver])

    return run


def test_discover_prints_a_fleet_file(discover, read):
    need_extra()
    done = discover("kvm", "test:///default test:///default")
    assert done.exit_code == 0, done.stderr
    (host,) = read(done.stdout).hosts
    assert host.connection == "test:///default"
    assert host.resources == {"vcpus": 16, "memory_mb": 3072}


def test_discover_prints_nothing_unless_every_host_answers(discover, tmp_path):
    need_extra()
    done = discover("kvm", f"test:///default test://{tmp_path}/none.xml?password=hunter2")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "none.xml" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("driver", "status", "said"),
    [("kmv", 2, "allowed: kvm, noop"), ("noop", 1, "cannot discover"), ("kvm", 1, "connections")],
)
def test_discover_says_what_is_missing(discover, driver, status, said):
    done = discover(driver)
    assert (done.exit_code, done.stdout) == (status, "")
    assert said in done.stderr
