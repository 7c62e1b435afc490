"""The monitors' own code, against the examples in etc/prometheus."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from autoscaler.model.actions import Code, Status
from tests.helpers.api import TOKEN, Api
from tests.helpers.fleets import cluster
from tests.helpers.prometheus import Alertmanager, Exporter, Prometheus
from tests.helpers.servers import wait_for

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "etc" / "prometheus"
# What aodh-notifier does with each message from Aodh's evaluator.
NOTIFY = """
import json, sys, types
from aodh.notifier import AlarmEndpoint, rest
from oslo_config import cfg

cfg.CONF.register_opts(rest.OPTS)
notifiers = {"http": types.SimpleNamespace(obj=rest.RestAlarmNotifier(cfg.CONF))}
AlarmEndpoint(notifiers).sample([{"payload": each} for each in json.load(sys.stdin)])
"""


def example(name, changes):
    text = (EXAMPLES / name).read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return {name: text}


def notify(aodh, *alarms):
    words, environment = [sys.executable, "-c", NOTIFY], {"PYTHONPATH": str(aodh)}
    subprocess.run(words, input=json.dumps(alarms), env=environment, text=True, check=True)


def finished(site, count):
    """The finished actions, oldest first, once there are at least so many."""

    def done():
        actions = [each for each in site.history()[::-1] if each.status is not Status.PENDING]
        return len(actions) >= count and actions

    return wait_for(done)


def test_a_prometheus_rule_grows_the_cluster_once_and_resolving_changes_nothing(deploy, tmp_path):
    api = Api(deploy)
    changes = {"127.0.0.1:8788": api.address, "/etc/prometheus/": "", "30s": "1s"}
    files = example("alertmanager.yml", changes) | {"autoscaler-token": TOKEN + "\n"}
    with Exporter(node_load1=7.5) as node, Alertmanager(tmp_path / "manager", files) as manager:
        changes = {"127.0.0.1:9093": manager.address, "127.0.0.1:9100": node.address}
        files = example("prometheus.yml", changes | {"15s": "250ms"})
        files |= example("rules.yml", {"for: 2m": "for: 0s"})
        with Prometheus(tmp_path / "prometheus", files) as prometheus:
            site = api.start().site.apply(cluster()).up()
            (grown,) = finished(site, 1)
            assert (grown.code, grown.request.name, grown.request.value) == (
                Code.OK,
                "WebBusy",
                7.5,
            )
            assert prometheus.query("node_load1") == [7.5]
            node.gauges["node_load1"] = 2
            assert [each.code for each in finished(site, 2)] == [Code.OK, Code.NOT_FIRING]
    assert len(site.lab.machines()) == 1
    assert TOKEN not in site.logs()


def test_aodhs_notifier_scales_through_a_signed_address(deploy):
    aodh = Path(sys.prefix) / "aodh"
    if not aodh.exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs Aodh, which tools/test installs")
    api = Api(deploy).start()
    site = api.site.apply(cluster()).up()
    url = site.cli("webhook-url", "web", "scale-out").stdout.strip()
    alarm = {
        "actions": [f"{url}&count=2"],
        "alarm_id": "0b6c1f0e-6a54-4d0c-9a55-2f6f1b7f3c11",
        "alarm_name": "cpu-high",
        "severity": "low",
        "reason": "3 samples outside threshold",
        "reason_data": {"type": "threshold", "count": 3, "most_recent": 91.5},
    }
    # The repeat comes within `repeat_window`, and so is a duplicate.
    notify(aodh, *(alarm | {"previous": old, "current": "alarm"} for old in ("ok", "alarm")))
    finished(site, 1)
    notify(aodh, alarm | {"previous": "alarm", "current": "ok"})
    grown, calmed = finished(site, 2)
    assert (grown.code, grown.request.name, grown.request.value) == (Code.OK, "cpu-high", 91.5)
    assert calmed.code is Code.NOT_FIRING
    assert len(site.lab.machines()) == 2
    assert url.partition("signature=")[2] not in site.logs()
