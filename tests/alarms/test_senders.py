import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode as store
from msgspec.structs import replace

from autoscaler import FleetError, Planner
from autoscaler.alarms.alertmanager import alone
from autoscaler.alarms.envelope import wrap
from autoscaler.alarms.read import arrivals, read
from autoscaler.model.alarms import MAX_MESSAGE_BYTES, Alarm, Message
from autoscaler.model.errors import BadInput
from tests.helpers.fleets import cluster, fleet
from tests.helpers.senders import (
    IN,
    NOW,
    OUT,
    ROUTES,
    WEB,
    addressed,
    alert,
    aodh,
    group,
    notice,
    posted,
    raw,
)

THEN = 1_777_883_400  # 2026-05-04T08:30:00Z


def queued(body):
    return read(Message(raw(body)), NOW, ROUTES)


def where(alarms):
    return sorted((alarm.cluster, alarm.action, alarm.policy) for alarm in alarms)


def test_an_aodh_webhook():
    expected = Alarm("idle", IN, NOW, "req-1", name="busy", value=93.5, reason="hot")
    assert addressed(aodh(previous="alarm"), request_id="req-1") == expected
    assert addressed(notice("alarm.update", aodh())) == replace(expected, id="m-1", time=THEN)
    states = [addressed(aodh(word)).state for word in ("ok", "insufficient data", None, [1])]
    assert states == ["ok", "no_data", "no_data", "no_data"]
    for data in None, "text", {"most_recent": float("nan")}, {"most_recent": [1]}:
        assert addressed(aodh(reason_data=data)).value is None


@pytest.mark.parametrize("spell", [dict, json.dumps])
@pytest.mark.parametrize("key", ["transition_reason", "state_reason"])
def test_an_aodh_transition_is_known_by_its_id(spell, key):
    payload = {"alarm_id": "a-1", "detail": spell({"state": "alarm", key: "hot"})}
    assert queued(notice("alarm.state_transition", payload)) == [
        Alarm(name, IN, THEN, "m-1", name="a-1", reason="hot") for name in ("db", "web")
    ]


@pytest.mark.parametrize("event", ["alarm.creation", "alarm.rule_change", "alarm.deletion"])
def test_other_aodh_events_go_nowhere(event):
    body = notice(event, aodh(detail={"state": "alarm"}))
    assert queued(body) == posted(body, cluster="web", action=OUT) == []


def test_the_address_goes_before_labels_and_labels_before_rules():
    labelled = group(alert(cluster="idle", action="scale-out", count="3", policy="p"))
    assert addressed(labelled, count="2") == Alarm("idle", IN, NOW, count=2, name="busy")
    assert queued(labelled) == [Alarm("idle", OUT, NOW, count=3, policy="p", name="busy")]
    by_name = [("db", OUT, None), ("web", OUT, "grow")]
    for labels in {"cluster": "idle", "count": "3"}, {"action": "page"}, WEB | {"action": ""}:
        assert where(alarms := queued(group(alert(**labels)))) == by_name
        assert alarms[0].count is None
    assert where(queued({"alarm": "busy", "action": "scale_in"})) == by_name
    assert where(queued(aodh())) == [("db", IN, None), ("web", OUT, "grow")]
    assert queued(group(alert("Busy"))) == queued({"alarm": "other"}) == queued(group()) == []


@pytest.mark.parametrize(
    ("body", "count"),
    [
        *[(empty, 7) for empty in (b"", b"\r\n", {}, {"params": None}, {"count": None})],
        ({"params": {"count": 2}}, 2),
        ({"count": 3, "params": {"count": 2}}, 3),
        ({"count": 0}, 0),
    ],
)
def test_senlin_bodies_need_an_address(body, count):
    alarm = addressed(body, count="7", request_id="req-1")
    assert (alarm.count, alarm.state, alarm.time) == (count, "firing", NOW)
    assert alarm.id != addressed(body, request_id="req-1").id
    with pytest.raises(BadInput, match=r"no address|not JSON"):
        posted(body)


def test_the_stamp_takes_nothing_from_the_size_limit():
    assert addressed(raw(WEB).ljust(MAX_MESSAGE_BYTES)).time == NOW
    with pytest.raises(BadInput, match="1 MiB"):
        addressed(raw(WEB).ljust(MAX_MESSAGE_BYTES + 1))


def test_a_request_cannot_bring_a_stamp_of_its_own():
    with pytest.raises(BadInput, match="not JSON"):
        addressed(wrap(b"", now=NOW, cluster="web", action=OUT).body)


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (alert(status="resolved"), ("busy", "ok", None)),
        (alert(status="pending"), ("busy", "no_data", None)),
        (alert("DatasourceNoData", rulename="cpu"), ("cpu", "no_data", None)),
        (alert("DatasourceError", "resolved", rulename="cpu"), ("cpu", "no_data", None)),
        (alert(notes={"grafana_state_reason": "NoData, KeepLast"}), ("busy", "no_data", None)),
        (alert(notes={"grafana_state_reason": "Updated"}), ("busy", "firing", None)),
        (alert("TestAlert", instance="Grafana"), ("TestAlert", "no_data", None)),
        (alert("TestAlert", instance="h1"), ("TestAlert", "firing", None)),
        (alert(values={"A": 75, "B": 75.0, "C": 1, "D": 0, "E": None}), ("busy", "firing", 75)),
        (alert(values={"A": 75, "B": 80}), ("busy", "firing", None)),
        (alert(values={"A": 75}, notes={"value": "9e1"}), ("busy", "firing", 90)),
        (alert(values={"A": 75}, notes={"value": "90%"}), ("busy", "firing", None)),
    ],
)
def test_an_alert(one, expected):
    alarm = addressed(group(one))
    assert (alarm.name, alarm.state, alarm.value) == expected


def test_a_truncated_group_is_never_ok():
    states = [
        addressed(group(alert(status=status), truncatedAlerts=4)).state
        for status in ("resolved", "firing")
    ]
    assert states == ["no_data", "firing"]


members = st.tuples(st.sampled_from(["firing", "resolved", "?"]), st.integers(1, 9), st.integers())


@given(st.lists(members, min_size=1, max_size=5))
def test_alike_alerts_become_one_alarm(rows):
    alerts = [
        alert(status=status, notes={"value": value}, cluster="web", action=action, count=str(count))
        for action in ("scale_in", "scale_out")
        for status, count, value in rows
    ]
    out, in_ = queued(group(*alerts))
    assert (out.action, in_.action) == (OUT, IN)
    if firing := [row for row in rows if row[0] == "firing"]:
        _, counts, values = zip(*firing, strict=True)
        assert (out.state, out.value) == ("firing", float(max(values)))
        assert (out.count, in_.count) == (max(counts), min(counts))
    else:
        assert out.state == ("no_data" if any(row[0] == "?" for row in rows) else "ok")


text = st.text(st.characters(categories=["L", "Z", "Cc", "Cs"]), max_size=3)
words = st.sampled_from(["web", "scale_out", "resize", "firing", "alarm", "DatasourceError"])
keys = st.sampled_from(
    [*WEB, *alert(), *aodh(), "Cluster", "alertname", "count", "value", "rulename", "detail"]
)
scalars = st.none() | st.booleans() | st.floats() | st.integers() | text | words
maps = st.dictionaries(keys, scalars, max_size=4)
changes = st.dictionaries(keys, scalars | maps | st.lists(scalars, max_size=1), max_size=2)


@given(changes, maps)
def test_any_body_is_refused_or_can_be_stored(change, labels):
    odd = alert(**WEB | labels) | change
    bodies = [aodh() | change, notice("alarm.state_transition", aodh() | change)]
    for body in *bodies, group(odd, labels, 7, alert(), orgId=1, truncatedAlerts=1):
        try:
            found = arrivals(Message(raw(body)), NOW, ROUTES)
        except BadInput as error:
            assert body in bodies
            store(str(error))
            continue
        assert found
        for each in found:
            store([each.alarm, each.fault])
            if each.alerts and ROUTES.fault(each):
                [again] = arrivals(Message(alone(each)), NOW, ROUTES)
                assert replace(again, alerts=()) == replace(each, alerts=())


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"name": "busy", "action": "resize"}, "must be scale_out or scale_in, not resize"),
        ({"name": "busy", "action": "scale_in", "policy": "gone"}, "unknown policy gone"),
    ],
)
def test_an_impossible_rule_is_refused(rule, reason):
    with pytest.raises(FleetError, match=reason):
        Planner.from_dict(fleet(cluster(alarms=[rule])))
