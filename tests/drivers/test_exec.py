import json
import subprocess
import sys

import pytest

from autoscaler.drivers import DriverError, Listed, Listing
from autoscaler.drivers.exec import ExecDriver
from tests.helpers.drivers import MACHINE, SCOPE, eventually, has_ended


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(text):
    return ExecDriver(command=("sh", "-c", text, "sh"))


def printing(text):
    return ExecDriver(command=("sh", "-c", 'printf %b "$0"', text))


def test_the_command_gets_its_verb_and_its_object(tmp_path, monkeypatch):
    for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "KEPT"):
        monkeypatch.setenv(name, "x")
    driver = script('cat > "$1"; echo "$NOTIFY_SOCKET,$WATCHDOG_USEC,$KEPT" > env; echo []')
    driver.create(MACHINE, 30)
    driver.delete(MACHINE, 30)
    assert driver.list(SCOPE, 30) == Listing()
    got = {verb: json.loads((tmp_path / verb).read_text()) for verb in ("create", "delete", "list")}
    keys = "namespace cluster id name host nodename connection resources options"
    assert got["create"] == got["delete"] == {key: getattr(MACHINE, key) for key in keys.split()}
    assert got["list"] == {"namespace": "ns", "cluster": "web"}
    assert (tmp_path / "env").read_text() == ",,x\n"


@pytest.mark.parametrize(
    ("output", "address"),
    [
        ('{\n"address": "10.0.0.7"\n}', "10.0.0.7"),
        ('booting\n{"address": "[::1]:80"}\n', "[::1]:80"),
        ('{"address": "two words"}', None),
        ('{"address": 7}', None),
        (r'{"address": "\0377"}', None),
        pytest.param('{"address":' + "[" * 100_000, None, id="deep"),
        ("", None),
    ],
)
def test_exit_0_is_a_success_whatever_was_printed(output, address):
    assert printing(output).create(MACHINE, 30) == address


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("echo no room >&2; exit 3", "create exited with status 3: no room$"),
        ("seq 999999 >&2; exit 1", r"^.{0,550} 999999$"),
        ("exit 64", "lacks the required verb create"),
        ("exit 124", "exited with status 124"),
        ("kill -9 $$", "killed by signal 9"),
    ],
)
def test_a_failure_says_why(text, message):
    with pytest.raises(DriverError, match=message):
        script(text).create(MACHINE, 30)


def test_a_missing_program():
    script("true").check()
    driver = ExecDriver(command=("./absent",))
    with pytest.raises(DriverError, match="absent is not found"):
        driver.check()
    with pytest.raises(DriverError, match=r"127.*absent"):
        driver.delete(MACHINE, 30)


def test_a_listing():
    rows = [
        {"id": "a", "name": "web-a", "host": "h1", "extra": 1},
        {"id": "b", "name": "web-b", "host": "h1", "nodename": "n", "healthy": False},
        {"host": "h2", "unreachable": True},
    ]
    assert printing(json.dumps(rows)).list(SCOPE, 30) == Listing(
        (Listed("a", "web-a", "h1"), Listed("b", "web-b", "h1", "n", False)), frozenset({"h2"})
    )
    assert script("exit 64").list(SCOPE, 30) is None


@pytest.mark.parametrize(
    "output",
    [
        "",
        "\n",
        "oops",
        "null",
        "{}",
        '[{"id": "a", "na',
        "[{}]",
        '[{"unreachable": true}]',
        "[] []",
    ],
)
def test_a_bad_listing_is_never_an_empty_one(output):
    with pytest.raises(DriverError, match="list printed"):
        printing(output).list(SCOPE, 30)


def test_a_flood_of_output_is_dropped_as_it_comes():
    driver = script(
        "printf []; head -c 34000000 /dev/zero | tr '\\0' ' ';"
        "until [ $(stat -Lc %s /proc/$$/fd/1) -lt 34000000 ]; do sleep 0.02; done; printf []"
    )
    assert driver.create(MACHINE, 30) is None
    with pytest.raises(DriverError, match="more than 32 MiB"):
        driver.list(SCOPE, 30)


def test_a_background_child_neither_holds_up_the_call_nor_dies(tmp_path):
    child = "for _ in $(seq 600); do [ -e go ] && break; sleep 0.05; done; echo late && touch done"
    script(f"({child}) &").create(MACHINE, 20)
    assert not (tmp_path / "done").exists()
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists)


STUBBORN = "trap '' TERM; sleep 60 & echo $! > new; mv new pid; echo stuck >&2; wait"


def test_the_timeout_ends_children_too(tmp_path):
    with pytest.raises(DriverError, match="timed out after 2 s: stuck"):
        script(STUBBORN).create(MACHINE, 2)
    eventually(lambda: has_ended(int((tmp_path / "pid").read_text())))


def test_no_time_left_is_not_unlimited_time():
    with pytest.raises(DriverError, match="timed out"):
        script("sleep 60").create(MACHINE, 0)


def test_the_timeout_outlives_the_worker(tmp_path):
    code = f"from autoscaler.integrations.command import run; run(['sh', '-c', {STUBBORN!r}], 0, 2)"
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        eventually((tmp_path / "pid").exists)
        worker.kill()
    eventually(lambda: has_ended(int((tmp_path / "pid").read_text())))
