"""The example package in docs/how-to/write-a-plugin.md, as it stands there."""

import importlib.util
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from autoscaler import policies
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Bounds
from autoscaler.policies.chain import PolicyChain
from tests.helpers.servers import wait_for

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "how-to/write-a-plugin.md").read_text()
PAGE = (DOCS / "reference/plugins.md").read_text()


def test_example_installs_and_its_policy_filter_and_driver_run(deploy, tmp_path, monkeypatch):
    package, target, machines = tmp_path / "package", tmp_path / "target", tmp_path / "machines"
    package.mkdir()
    machines.mkdir()
    for name, text in re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", GUIDE):
        (package / name).write_text(text)
    # pip fetches its own build tools only if these are missing.
    here = all(map(importlib.util.find_spec, ["setuptools", "wheel"]))
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    pip += ["--no-build-isolation", "--no-index"] if here else []
    subprocess.run([*pip, "--target", target, package], check=True)
    monkeypatch.setenv("PYTHONPATH", str(target), prepend=":")

    site = deploy(sections={"driver:files": {"type": "folder", "folder": machines}})
    applied = site.cli("apply", package / "fleet.yaml")
    assert applied.returncode == 0, applied.stderr
    site.up()
    wait_for(lambda: [node.status for node in site.nodes()] == ["active"] * 2)
    # Growing to the minimum was a scale-out too.
    doubled = site.scale(force=True)
    assert (doubled.change, "doubling 2" in doubled.reason) == (2, True)
    assert [stage.filter for stage in doubled.placements[0] if stage.rejected] == ["tag"]
    assert [path.read_text() for path in machines.iterdir()] == ["fast"] * 4
    assert site.scale().code == "cooldown"
    assert (site.scale("scale_in").code, len(list(machines.iterdir()))) == ("ok", 3)


def test_page_names_every_method_effect_and_field_of_the_view():
    for effect in typing.get_args(policies.Effect):
        assert f"`{effect.__name__}({', '.join(effect.__struct_fields__)})`" in PAGE
    methods = [f"`{name}(" for name in vars(policies.Policy) if not name.startswith("_")]
    fields = [f"`{name}`" for name in policies.View.__struct_fields__]
    assert [each for each in methods + fields if each not in PAGE] == []


@pytest.mark.parametrize("effect", [policies.Size(4.5, "half as many again"), "grow"])
def test_faulty_effect_ends_only_its_action(effect):
    class Faulty(policies.Policy, frozen=True):
        def before(self, view, alarm):
            yield effect

    view = policies.View(0, None, 3, Bounds(0, 10))
    decision = PolicyChain({"faulty": Faulty()}, 1000).before(
        view, Alarm("web", Event.SCALE_OUT, 0), {}
    )
    assert (decision.code, decision.change) == ("hook_error", 0)
