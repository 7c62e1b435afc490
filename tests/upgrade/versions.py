"""The two versions of the program: the release, installed from git, and the working tree."""

import functools
import json
import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

RELEASE = "d756151"
HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def extract_release(folder):
    archive = ["git", "-C", ROOT, "archive", RELEASE]
    try:
        tar = subprocess.run(archive, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        raise give_up(f"needs git, and a checkout that has the commit {RELEASE}") from None
    subprocess.run(["tar", "-x", "-C", folder], input=tar, check=True)


def install(source, target):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, *offline, "--target", target, source], check=True)


def kill_with_children(process):
    """Ends a process as a power cut would, together with the commands that it runs."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        parent.suspend()
        for each in (*parent.children(recursive=True), parent):
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Job(NamedTuple):
    pid: int
    output: Path


class Version:
    """Starts processes that import `autoscaler` from `path`, with the plug-in beside it."""

    def __init__(self, path, command, plugin, folder):
        self.path, self.command, self._folder = path, command, folder
        self._environment = os.environ | {
            "PYTHONPATH": f"{path}{os.pathsep}{plugin}",
            # Keeps stevedore's cache of entry points out of the user's home.
            "XDG_CACHE_HOME": str(folder),
            # A process that forks must have no other threads.
            "OPENBLAS_NUM_THREADS": "1",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._console = self.spawn([sys.executable, "-P", HERE / "console.py"], **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._console:
            kill_with_children(self._console)

    def spawn(self, words, **options):
        return subprocess.Popen(words, cwd=self._folder, env=self._environment, **options)

    def python(self, *arguments):
        """Runs Python to its end, and returns what it printed."""
        with self.spawn([sys.executable, "-P", *arguments], stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
        assert process.returncode == 0
        return output

    @functools.cached_property
    def description(self):
        return json.loads(self.python(HERE / "describe.py"))

    def begin(self, *arguments):
        """Starts a command in a process of its own. `wait` must follow."""
        output = self._folder / secrets.token_hex(8)
        return Job(self._ask("start", str(output), list(map(str, arguments))), output)

    def wait(self, job):
        status = self._ask("wait", job.pid)
        files = [job.output.with_suffix(suffix) for suffix in (".out", ".err")]
        return Done(status, *(file.read_text() for file in files))

    def _ask(self, *request):
        print(json.dumps(request), file=self._console.stdin, flush=True)
        return int(self._console.stdout.readline())
