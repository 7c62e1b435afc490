"""What a command costs before it does anything: reading a fleet, and importing itself."""

import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

import autoscaler
from autoscaler.fleet.load import Context, load_files
from tests.benchmarks.measuring import Row, in_turns, inventory, timed


def _command(*words):
    return timed(lambda: subprocess.check_output(words), clock=time.perf_counter)


def rows(deploy):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fleet.yaml"
        path.write_text(yaml.dump(inventory(10_000), Dumper=yaml.CSafeDumper))
        ours = timed(lambda: load_files([path], context=Context()))
        theirs = timed(lambda: yaml.load(path.read_bytes(), yaml.CSafeLoader))
        what = "Reading and checking 10,000 hosts; PyYAML's C loader"
        yield Row(what, *in_turns(5, ours, theirs), "ms", "most", 1)

    compileall.compile_dir(Path(autoscaler.__file__).parent, quiet=1)
    ours = _command(Path(sys.executable).with_name("autoscaler"), "--help")
    theirs = _command(sys.executable, "-c", "import click, rich.console, rich.table")
    what = "`autoscaler --help`; importing Click and Rich"
    yield Row(what, *in_turns(15, ours, theirs), "ms", "most", 1.5)
