"""`standalone` and `demo`, with a real Redis and with the stand-in."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.helpers.servers import find_program, wait_for

AUTOSCALER = [sys.executable, "-m", "autoscaler"]
FLEET = Path(__file__).parents[2] / "etc" / "fleet.yaml"


def survivors(folder):
    """The processes that were started with this folder in their environment."""
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get("XDG_STATE_HOME") == str(folder)
    ]


def environment(folder, *programs):
    (folder / "bin").mkdir(exist_ok=True)
    for program in (shutil.which("sh"), *programs):
        name = "redis-server" if "server" in program else "sh"
        (folder / "bin" / name).symlink_to(program)
    inherited = {name: text for name, text in os.environ.items() if name != "AUTOSCALER_CONFIG"}
    return inherited | {"XDG_STATE_HOME": str(folder), "PATH": str(folder / "bin")}


def test_demo_needs_no_server_and_leaves_nothing(tmp_path):
    options = {"env": environment(tmp_path), "cwd": tmp_path, "text": True}
    shown = subprocess.check_output([*AUTOSCALER, "demo"], **options)
    for expected in (
        "nothing is saved",
        "Hello from web-",
        "leased-01: it is reserved",
        "autoscaler:cooldown:web:grow",
        "no space left on device",
        "size 3 -> 2",
    ):
        assert expected in shown
    assert survivors(tmp_path) == []


@pytest.fixture
def standalone(tmp_path):
    redis = find_program("redis-server", "AUTOSCALER_TEST_REDIS", "redis-server", "valkey-server")
    options = {"env": environment(tmp_path, redis), "text": True}
    config = tmp_path / "autoscaler" / "autoscaler.conf"
    started = []

    def start():
        words = [*AUTOSCALER, "standalone", str(FLEET)]
        started.append(subprocess.Popen(words, stdout=subprocess.PIPE, **options))
        started[-1].greeting = started[-1].stdout.readline()
        return started[-1]

    def rows(*words):
        words = [*AUTOSCALER, "--config-file", str(config), *words, "--json"]
        return json.loads(subprocess.run(words, capture_output=True, **options).stdout)

    yield start, rows
    for process in started:
        process.terminate()
        process.communicate()


def test_standalone_serves_a_second_terminal_and_keeps_its_state(standalone, tmp_path):
    start, rows = standalone
    first = start()
    assert "redis-server" in first.greeting
    assert rows("scale-out", "web", "--wait")["size_after"] == 2
    node = rows("nodes", "web")[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert node["name"] in opener.open(f"http://{node['address']}").read().decode()
    assert start().wait() == 1

    first.terminate()
    assert first.wait() == 0
    wait_for(lambda: survivors(tmp_path) == [])
    start()
    assert rows("scale-out", "web", "--wait")["code"] == "cooldown"
