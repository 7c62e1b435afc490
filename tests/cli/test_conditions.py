"""What the commands print while things are wrong."""

import re

import pytest

from tests.helpers.cli import rows, run
from tests.helpers.troubles import AWAY, troubled

pytestmark = pytest.mark.slow


def table(text):
    heading, *lines = (re.split(r"  +", line) for line in text.split("\n\n")[0].splitlines())
    return [dict(zip(heading, line, strict=True)) for line in lines]


def test_each_table_says_what_is_wrong(deploy):
    site = deploy()
    site.config.chmod(0o600)
    troubled(site)

    text = run(site, "status").stdout
    assert [(row["CLUSTER"], row["CONDITION"], row["SIZE"]) for row in table(text)] == [
        ("torn", "fault", "-"),
        ("web", "below_min +2", "1"),
        ("sick", "nodes_unhealthy", "1"),
        ("calm", "-", "1"),
    ]
    text = run(site, "status", "web").stdout
    for each in rows(site, "status", "web")[0]["conditions"]:
        assert f"web: {each['code']} ({each['severity']}) since {each['since'][:19]}Z" in text
        assert f"  {each['message']}\n  {each['advice']}\n" in text

    nodes = run(site, "nodes")
    assert {row["CLUSTER"]: row["STATUS"] for row in table(nodes.stdout)} == {
        "calm": "active",
        "sick": "active, unhealthy",
        "web": "active, health unknown",
    }
    assert nodes.stderr.startswith("warning: the nodes of torn are left out")

    hosts = table(run(site, "hosts").stdout)
    assert [row["HOST"] for row in hosts if row["UNREACHABLE SINCE"] != "-"] == [AWAY]

    findings = rows(site, "doctor", status=1)
    assert [(row["check"], row["cluster"], row["condition"]) for row in findings] == [
        ("unreadable", "torn", "fault"),
        ("bounds", "web", "below_min"),
        ("host_unreachable", "web", "host_unreachable"),
        ("no_capacity", "web", "no_capacity"),
        ("nodes_unhealthy", "sick", "nodes_unhealthy"),
    ]
