"""Gives a tour of a throw-away standalone, with the commands that an operator would type."""

import json
import shlex
import signal
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from autoscaler.drivers import hello
from autoscaler.model.errors import AutoscalerError

_FLEET = """\
hosts:
  - &fast {name: kvm-01, capabilities: {nic_gbps: 25}, resources: {vcpus: 8}}
  - {<<: *fast, name: kvm-02}
  - {<<: *fast, name: kvm-03}
  - {<<: *fast, name: leased-01}
  - {<<: *fast, name: slow-01, capabilities: {nic_gbps: 10}}
  - {<<: *fast, name: vmware-01, hypervisor: vmware}
aggregates:
  - {name: lease-42, availability_zone: blazar_lease-42, hosts: [leased-01]}
clusters:
  - name: web
    max_size: 6
    profile: {driver: local, resources: {vcpus: 2}, extra_specs: {nic_gbps: ">= 25"}}
    policies:
      - name: grow
        type: scaling
        properties: {event: scale_out, adjustment: {number: 2, cooldown: 120}}
"""
_BREAKS_ON_KVM_03 = '[ {host} != kvm-03 ] || { echo "no space left on device"; exit 1; }; exec "$@"'
_AUTOSCALER = (sys.executable, "-m", "autoscaler")


def run() -> int:
    # So that being told to end still unwinds, and stops the standalone.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="autoscaler-demo-") as folder:
        _heading("Six hosts, and a cluster `web` whose nodes are real local web servers")
        click.echo(_FLEET)
        with _standalone(Path(folder)) as config:
            _tour(_Terminal(config))
    _heading("That is all, and everything has been stopped")
    click.echo("To try it yourself, run `autoscaler standalone etc/fleet.yaml` in a clone.")
    return 0


def _tour(terminal: "_Terminal") -> None:
    _heading("1. An alarm scales out, on hosts that pass every filter")
    terminal.scale("scale-out web --reason 'CPU at 91%' --wait", "ok")
    for node in terminal.rows("nodes web"):
        click.secho(f"$ curl {node['address']}", fg="cyan")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{node['address']}", timeout=5) as reply:
            click.echo(reply.read().decode(), nl=False)

    _heading("2. The next alarm meets the cooldown, which is a key in Redis")
    terminal.scale("scale-out web --wait", "cooldown")
    terminal.show("cooldowns --clear web")

    _heading("3. The emptiest host, kvm-03, is broken, so the node moves to another")
    terminal.scale("scale-out web --count 1 --wait", "ok")

    _heading("4. A scale-in removes the newest node")
    terminal.show("scale-in web --wait")
    terminal.show("nodes web")
    terminal.show("history web")


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)


class _Terminal:
    def __init__(self, config: Path) -> None:
        self._command = (*_AUTOSCALER, "--config-file", str(config))

    def show(self, line: str, status: int = 0) -> None:
        click.secho(f"$ autoscaler {line}", fg="cyan")
        words = [*self._command, *shlex.split(line)]
        done = subprocess.run(words, stderr=subprocess.STDOUT, check=False)
        if done.returncode != status:
            raise AutoscalerError(f"the demo expected exit status {status}, not {done.returncode}")

    def rows(self, line: str) -> list[dict[str, str]]:
        output = subprocess.check_output([*self._command, *line.split(), "--json"])
        return list(json.loads(output))

    def scale(self, line: str, code: str) -> None:
        """Runs a scaling command, and has its action explained."""
        self.show(line, status=0 if code == "ok" else 1)
        (action,) = self.rows("history web --limit 1")
        if action["code"] != code:
            raise AutoscalerError(f"the demo expected {code}, not {action['code']}")
        self.show(f"explain {action['id']}")


@contextmanager
def _standalone(folder: Path) -> Iterator[Path]:
    node = ["sh", "-c", _BREAKS_ON_KVM_03, "sh", sys.executable, "-I", hello.__file__, "{port}"]
    base, fleet, log, state = (folder / name for name in ("conf", "fleet.yaml", "log", "state"))
    base.write_text(f"[driver:local]\ntype = process\ncommand = {shlex.join(node)}\n")
    fleet.write_text(_FLEET)
    words = [*_AUTOSCALER, "--config-file", base, "standalone", fleet, "--state-dir", state]
    with (
        log.open("wb") as errors,
        subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            assert process.stdout
            if not (greeting := process.stdout.readline()):
                raise AutoscalerError(f"standalone did not start: {log.read_text().strip()}")
            click.echo(greeting.decode(), nl=False)
            yield state / "autoscaler.conf"
        finally:
            process.terminate()
            process.communicate()
