"""Runs commands of whichever `autoscaler` is importable, each in a forked process.

Importing takes most of a command's time, and this pays for it once. It reads one JSON request a
line: `["start", PATH, ARGUMENTS]` gives a process id, and `["wait", ID]` gives its exit status.
A command's output goes to PATH.out and PATH.err.
"""

import importlib
import json
import os
import pkgutil
import sys
from contextlib import suppress

import autoscaler
from autoscaler.cli.main import main


def run(path, arguments):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{path}.{suffix}", os.O_WRONLY | os.O_CREAT), number)
    try:
        main.main(arguments, "autoscaler")
    except SystemExit as end:
        sys.stdout.flush()
        sys.stderr.flush()
        # Tearing the interpreter down would take longer than the command did.
        os._exit(end.code or 0)


def serve():
    for module in pkgutil.walk_packages(autoscaler.__path__, "autoscaler."):
        if not module.name.endswith("__main__"):
            # Some modules need an optional extra.
            with suppress(ImportError):
                importlib.import_module(module.name)
    for line in sys.stdin:
        match json.loads(line):
            case ["start", path, arguments]:
                if not (answer := os.fork()):
                    run(path, arguments)
            case ["wait", pid]:
                answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(answer, flush=True)


if __name__ == "__main__":
    serve()
