"""What `validate` and `apply` say about schedules."""

import re
from datetime import UTC, datetime

import pytest

from tests.helpers.cli import fleet_file, rows, run
from tests.helpers.fleets import cluster, policy


@pytest.mark.parametrize("command", ["validate", "apply", "apply --dry-run"])
def test_openings_and_warnings_are_printed(deploy, tmp_path, command):
    def window(name, cron):
        return policy(name, "schedule", cron=cron, timezone="Asia/Kolkata", duration=60, min_size=1)

    policies = (
        window("office", "0 8 * * 1-5 *"),
        window("spare", "30 0 8 * * MON") | {"enabled": False},
        window("never", "0 8 */31 * 1#2"),
    )
    site, started = deploy(), datetime.now(UTC)
    words = *command.split(), fleet_file(tmp_path, cluster("web", *policies))
    result = run(site, *words)
    assert "warning: cluster web, policy office: cron '0 8 * * 1-5 *' has six" in result.stderr
    for line in (
        r"office: opens (\w+ \d{4}-0[1-5]-\d\d \d\d:08,? ){3}\(Asia/Kolkata\)",
        r"spare: is disabled, and would open (Mon \S+ 08:00:30,? ){3}\(Asia/Kolkata\)",
        "never: never opens",
    ):
        assert re.search(f"^cluster web, policy {line}$", result.stdout, re.MULTILINE)

    office, spare, never = rows(site, *words)["schedules"]
    openings = office.pop("openings")
    assert office == {
        "cluster": "web",
        "policy": "office",
        "enabled": True,
        "cron": "0 8 * * 1-5 *",
        "timezone": "Asia/Kolkata",
    }
    assert [each[13:] for each in openings] == [":08:00+05:30"] * 3
    assert datetime.fromisoformat(openings[0]) > started
    assert (spare["enabled"], never["openings"]) == (False, [])
