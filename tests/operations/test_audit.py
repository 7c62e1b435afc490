"""What the audit log holds, how much of it, and what a restore does to it and to tokens."""

import pytest

from autoscaler.model.access import Caller, Role
from autoscaler.model.errors import Forbidden
from autoscaler.operations.audit import ListAudit
from autoscaler.operations.base import Context
from autoscaler.operations.clusters import Pause
from autoscaler.operations.tokens import CreateToken, ListTokens, RevokeToken
from autoscaler.store import audit
from tests.helpers.fleets import cluster


def acting(rig, role, project):
    return Context(rig.settings, Caller(f"{project}-{role}", role, project), print, rig.store)


def commands(rig):
    return [row["command"] for row in rig.run(ListAudit())][::-1]


def names(rig):
    return [row["name"] for row in rig.run(ListTokens())]


def test_the_cap_lets_no_refusal_and_no_other_project_push_out_a_change(rig, monkeypatch):
    monkeypatch.setattr(audit, "CAP", 5)
    monkeypatch.setattr(audit, "_PAGE", 2)
    rig.apply(cluster("web", project_id="shop"), cluster("db", project_id="research"))
    acting(rig, Role.OPERATOR, "shop").run(Pause("web"))
    for number in range(12):
        acting(rig, Role.OPERATOR, "research").run(Pause("db", f"number {number}"))
        with pytest.raises(Forbidden):
            acting(rig, Role.VIEWER, "shop").run(Pause("web"))
    rows = rig.run(ListAudit())
    assert [row["actor"] for row in rows[:-1]] == [
        *["shop-viewer", "research-operator"] * 5,
        "shop-operator",
    ]
    assert (rows[-1]["command"], "number 11" in rows[1]["detail"]) == ("apply", True)


def test_a_restore_keeps_the_log_and_revives_no_revoked_token(rig, tmp_path):
    rig.apply(cluster())
    for name in "kept", "leaked", "renewed":
        rig.run(CreateToken(name, Role.ADMIN))
    rig.backup(tmp_path / "saved")
    for name in "leaked", "renewed":
        rig.run(RevokeToken(name))
    for name in "renewed", "new":
        rig.run(CreateToken(name, Role.VIEWER))
    before, tokens = commands(rig), rig.run(ListTokens())
    for wanted in False, True:
        rig.restore(tmp_path / "saved", overwrite=True, tokens=wanted)
        assert rig.run(ListTokens()) == tokens
    assert commands(rig) == [*before, "restore", "restore"]


def test_after_redis_lost_its_data_the_log_comes_back_and_tokens_only_if_asked(rig, tmp_path):
    rig.apply(cluster())
    for name in "early", "late":
        rig.run(CreateToken(name, Role.ADMIN))
    rig.backup(tmp_path / "old")
    rig.run(RevokeToken("early"))
    rig.backup(tmp_path / "saved")
    before = commands(rig)
    rig.flush()
    rig.run(CreateToken("rescuer", Role.ADMIN))
    rig.restore(tmp_path / "saved")
    assert (names(rig), commands(rig)) == (["rescuer"], [*before, "tokens create", "restore"])
    # The newer backup has told Redis of the revocation.
    rig.restore(tmp_path / "old", overwrite=True, tokens=True)
    assert names(rig) == ["late", "rescuer"]


def test_a_newer_backup_ends_a_token_that_an_older_one_brought_back(rig, tmp_path):
    rig.apply(cluster())
    rig.run(CreateToken("leaked", Role.ADMIN))
    rig.backup(tmp_path / "old")
    rig.run(RevokeToken("leaked"))
    rig.backup(tmp_path / "new")
    rig.flush()
    rig.restore(tmp_path / "old", tokens=True)
    assert names(rig) == ["leaked"]
    rig.restore(tmp_path / "new", overwrite=True)
    assert names(rig) == []
