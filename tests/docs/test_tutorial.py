"""Types the tutorial into a shell, and compares what it prints with what the page shows."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.docs.pages import ROOT, blocks, read
from tests.helpers.servers import find_program, free_port, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PAGE = read("tutorial.md")
# The test runs in an environment that has the package already, so it leaves this step out.
INSTALL = "python3 -m venv .venv && . .venv/bin/activate\npip install --quiet .\n"
# The page tells its reader to look again while an action is pending.
LOOK = "autoscaler history web\n"


class Shell:
    """Runs one Bash, which stops at the first command that fails."""

    def __init__(self, folder):
        self.folder, self.output = folder, folder / "output"
        programs = folder / "bin"
        programs.mkdir()
        redis = find_program("redis", "AUTOSCALER_TEST_REDIS", "redis-server", "valkey-server")
        for name, command in {
            "python3": f'"{sys.executable}"',
            "autoscaler": f'"{sys.executable}" -m autoscaler',
            "redis-server": f'"{redis}"',
            "redis-cli": f'"{redis.removesuffix("server")}cli"',
            "curl": f'"{find_program("curl", "AUTOSCALER_TEST_CURL", "curl")}"',
        }.items():
            (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (programs / name).chmod(0o755)
        # No proxy and no configuration of the user's comes along.
        environment = {"PATH": f"{programs}:{os.defpath}", "PYTHONPATH": str(ROOT)}
        environment |= {"HOME": str(folder), "TMPDIR": str(folder), "LANG": "C.UTF-8"}
        with self.output.open("wb") as output:
            self.bash = subprocess.Popen(
                ["bash", "-e"],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
            )
        self.started = set()

    def run(self, commands):
        """Returns what the commands print."""
        start, marker = len(self.output.read_text()), "\n-- done --\n"
        self.bash.stdin.write(f"{commands}printf %s '{marker}'\n".encode())

        def ended():
            with contextlib.suppress(psutil.NoSuchProcess):
                self.started.update(psutil.Process(self.bash.pid).children(recursive=True))
            return marker in self.output.read_text()[start:] or self.bash.poll() is not None

        wait_for(ended, 400)
        printed = self.output.read_text()[start:]
        assert self.bash.poll() is None, f"{commands}\n{printed}\n{self.log()}"
        return printed.partition(marker)[0]

    def log(self):
        return "".join(path.read_text() for path in self.folder.glob("*/serve.log"))

    def survivors(self):
        """Returns the processes that the commands started, and that still run."""
        alive = []
        for process in self.started:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def close(self):
        self.bash.kill()
        self.bash.communicate()
        for process in self.survivors():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def shell():
    # The path of a Unix socket may be too long under pytest's own temporary folder.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Shell(Path(folder))) as shell,
    ):
        yield shell


def shape(line):
    """Returns a line without what differs from run to run: ids, numbers, plurals and padding."""
    line = re.sub(r"\b[0-9a-f]{8,}\b|\d+(\.\d+)?", "0", line)
    line = re.sub(r"0 (h|min|s)\b( 0 (min|s)\b)?", "a while", line)
    return " ".join(line.replace("nodes", "node").split())


def rounds(printed):
    """Returns the rate, the nodes and the refused requests of each line of `load.py`."""
    lines = re.findall(r"rate +(\d+) +nodes (\d+) +served +\d+ +refused +(\d+)", printed)
    return [tuple(map(int, line)) for line in lines]


def test_the_tutorial_works_and_its_load_grows_and_shrinks_the_cluster(shell):
    install, *steps = blocks(PAGE.replace(":8788", f":{free_port()}"))
    assert install == ("sh", INSTALL)
    assert "bind = 127.0.0.1:8788\n" in PAGE, "the API would listen on its default port"
    for language, content in steps:
        if language == "sh":
            if content == LOOK:
                wait_for(lambda: " pending " not in shell.run(LOOK), 60)
            printed = shell.run(content)
        else:
            shown = {shape(line) for line in content.splitlines() if line.strip() != "…"}
            assert shown <= set(map(shape, printed.splitlines())), printed

    everything = shell.output.read_text()
    (_, nodes, refused), *followed = rounds(everything)
    assert nodes == 2
    assert refused > 0, "two nodes were enough"
    *_, (_, nodes, refused) = (each for each in followed if each[0] == 28)
    assert nodes >= 5
    assert refused == 0
    assert followed[-1] == (3, 1, 0)
    assert "Traceback" not in shell.log() + everything
    wait_for(lambda: not shell.survivors())
