"""Runs the commands of a page in Bash, as its reader would."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.docs.pages import ROOT
from tests.helpers.servers import find_program, wait_for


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


@contextlib.contextmanager
def opened():
    # The path of a Unix socket may be too long under pytest's own temporary folder.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Shell(Path(folder))) as shell,
    ):
        yield shell


def shape(line):
    """Returns a line without what differs from run to run: users, ids, numbers and so on."""
    line = re.sub(r"\bcli:\S+", "cli:USER", line)
    line = re.sub(r"\b[0-9a-f]{8,}\b|\d+(\.\d+)?", "0", line)
    line = re.sub(r"0 (h|min|s)\b( 0 (min|s)\b)?", "a while", line)
    return " ".join(line.replace("nodes", "node").split())
