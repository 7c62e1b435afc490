"""Whatever a message holds, it becomes alarms or dead letters of a bounded size."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.alarms import alertmanager, native
from autoscaler.alarms.arrival import Address
from autoscaler.alarms.envelope import alarms_in, wrap
from autoscaler.alarms.fields import MAX_COUNT, MAX_NAMES_BYTES
from autoscaler.alarms.preamble import Preamble
from autoscaler.alarms.routes import Routes
from autoscaler.model.alarms import Alarm, Message
from autoscaler.model.errors import BadInput
from autoscaler.transport.intake import MAX_LETTERS_PER_MESSAGE, items_of
from tests.helpers.bad_messages import LOST, failing, hidden_nesting
from tests.helpers.senders import (
    FIRED,
    NOW,
    OUT,
    ROUTES,
    WEB,
    alert,
    aodh,
    group,
    measured,
    notice,
    raw,
)


def items(body, **properties):
    return items_of(Message(raw(body), **properties), NOW, ROUTES)


def reason(body):
    [item] = items(body)
    assert item.letter.message.body == raw(body)
    return item.letter.reason


def test_a_repeated_key_hides_no_nesting():
    assert items(hidden_nesting(32))[0].letter.reason == "there is no cluster 'gone'"
    for levels in 33, 600, 100_000:
        assert "32 levels" in reason(hidden_nesting(levels))


@pytest.mark.parametrize(
    "step",
    [(alertmanager, "decode"), (Routes, "follow"), (Routes, "fault"), (alertmanager, "alone")],
    ids=lambda step: step[1],
)
def test_an_unforeseen_error_makes_the_whole_message_one_dead_letter(monkeypatch, step):
    monkeypatch.setattr(*step, failing)
    text = reason(group(alert(**WEB), alert(**LOST)))
    assert text.startswith("the message caused an unexpected OverflowError: \\ud800xx")
    assert len(text) == 1000


def test_an_alarm_that_cannot_be_encoded_is_a_dead_letter(monkeypatch):
    monkeypatch.setattr(native, "decode", lambda *_, **__: Alarm("web", OUT, NOW, reason="\ud800"))
    assert "UnicodeEncodeError" in reason(WEB)


def test_the_api_refuses_what_it_cannot_read(monkeypatch):
    with pytest.raises(BadInput, match="32 levels"):
        alarms_in(wrap(hidden_nesting(600), now=NOW), NOW)
    monkeypatch.setattr(native, "decode", failing)
    with pytest.raises(BadInput, match="unexpected OverflowError"):
        alarms_in(wrap(raw(WEB), now=NOW), NOW)


def test_a_list_of_nodes_has_a_limit_in_bytes():
    def scale_in(padding):
        return WEB | {"action": "scale_in", "nodes": [f"{n:03}{padding}" for n in range(1000)]}

    assert len(items(scale_in("x" * 120))[0].arrival.alarm.nodes) == 1000
    for padding in "x" * 130, "é" * 70, "\0" * 30:
        assert reason(scale_in(padding)) == "'nodes' is larger than 128 KiB"


def test_a_preamble_has_the_limits_of_a_body():
    def stamped(cluster="web", count=None):
        return Preamble(NOW, Address(cluster, OUT, count)).prepend_to(b"{}")

    assert items(stamped(count="x" * 5000))[0].arrival.alarm.count == "x" * 39 + "…"
    assert items(stamped(count=10**100))[0].arrival.alarm.count == MAX_COUNT
    assert "'cluster' is longer than 255" in reason(stamped("x" * 5000))


@pytest.mark.parametrize("lost", [MAX_LETTERS_PER_MESSAGE, 5000])
def test_many_dead_alerts_take_little_more_room_than_their_message(lost):
    alerts = [alert(f"a{n}", **LOST) for n in range(lost)]
    body = Preamble(NOW, request_id="r" * 8000).prepend_to(raw(group(*alerts, alert(**WEB))))
    found = items(body)
    letters = [item.letter for item in found if item.letter]
    assert [item.arrival.alarm.cluster for item in found if not item.letter] == ["web"]
    assert len(letters) == MAX_LETTERS_PER_MESSAGE
    assert letters[-1].reason.startswith(f"{lost - 19} more alarm")
    assert letters[-1].reason.endswith("there is no cluster 'gone'")
    bodies = [letter.message.body for letter in letters]
    assert sum(map(len, bodies)) < len(body) + 8192 * MAX_LETTERS_PER_MESSAGE
    kept = [each for body in bodies for each in json.loads(body.partition(b"\n")[2])["alerts"]]
    assert kept == alerts


def test_alike_alerts_are_routed_once(monkeypatch):
    follow, followed = Routes.follow, []
    monkeypatch.setattr(Routes, "follow", lambda *args: followed.append(1) or follow(*args))
    assert len(items(group(*[alert(instance=n) for n in range(100)]))) == 2
    assert len(followed) == 1


BODIES = {
    "own": WEB | {"id": "m", "count": 2, "time": NOW, "value": 1, "reason": "r", "policy": "p"},
    "resize": WEB | {"action": "resize", "size": 3, "alarm": "busy", "state": "firing"},
    "replace": WEB | {"action": "replace", "nodes": ["a", "b"], "batch": 2},
    "drain": WEB | {"action": "replace", "host": "h1"},
    "measure": WEB | {"action": "measure", "metric": "cpu", "value": 0.5},
    "senlin": {"params": {"count": 2}},
    "alertmanager": group(alert(**LOST), alert(notes={"summary": "s"}, count="2", **WEB), alert()),
    "grafana": group(measured(("reduce", 0), FIRED), alert(**LOST), orgId=1, truncatedAlerts=1),
    "aodh": aodh(),
    "transition": json.loads(
        notice("alarm.state_transition", aodh(detail={"state": "alarm"}))["oslo.message"]
    ),
    "notification": json.loads(notice("cpu.high", WEB)["oslo.message"]),
}
ODD_JSON = [
    *["null", "true", "[]", "{}", '""', "-1", "NaN", "-Infinity", "1e999", "9" * 400, "9" * 5000],
    *['"\\ud800"', '{"\\udfff": 1}', '"\\u0000"', '"gone"', '"9999-12-31T23:59:59-23:59"'],
    *[json.dumps(each) for each in ("\U0001f525" * 255, "x" * 50_000, ["n" * 255] * 600)],
    *["[" * n + "]" * n for n in (28, 600, 5000)],
    '{"a": 1, "a": ' * 600 + "1" + "}" * 600,
]


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def mutated(value, changes, path=()):
    """Returns JSON text in which each changed place is dropped, replaced or repeated."""
    if not isinstance(value, dict | list):
        return json.dumps(value)
    parts, keyed = [], isinstance(value, dict)
    for key in value if keyed else range(len(value)):
        old = mutated(value[key], changes, (*path, key))
        how, new = changes.get((*path, key), ("keep", None))
        texts = {"keep": [old], "drop": [], "replace": [new], "repeat": [old, new]}[how]
        parts += [f'"{key}": {text}' if keyed else text for text in texts]
    return ("{%s}" if keyed else "[%s]") % ", ".join(parts)


@st.composite
def messages(draw, sample):
    odd = st.sampled_from(range(len(ODD_JSON))).map(ODD_JSON.__getitem__)
    change = st.tuples(st.sampled_from(["replace", "repeat", "drop"]), odd)
    changes = draw(st.dictionaries(st.sampled_from(list(places(sample))), change, max_size=3))
    text = mutated(sample, changes)
    if draw(st.booleans()):
        text = json.dumps({"oslo.message": text})
    body = text.encode()
    if draw(st.integers(0, 5)) == 5:
        at = draw(st.integers(0, len(body)))
        body = body[:at] + draw(st.binary(max_size=3)) + body[at + 1 :]
    if cluster := draw(st.sampled_from([None, "web", "gone"])):
        body = Preamble(NOW, Address(cluster, OUT)).prepend_to(body)
    return Message(body, draw(st.sampled_from([None, "m-1", "\ud800" * 85])))


@pytest.mark.parametrize("sender", BODIES)
@settings(max_examples=150)
@given(data=st.data())
def test_any_mutated_body_can_be_stored_and_has_a_foreseen_fate(sender, data):
    found = items_of(data.draw(messages(BODIES[sender])), NOW, ROUTES)
    assert found
    msgspec.json.encode(found)
    for _, arrival, letter in found:
        assert arrival or letter
        if letter:
            assert 0 < len(letter.reason) <= 1000
            assert "caused an unexpected" not in letter.reason
        if arrival:
            stored = msgspec.json.encode(arrival.alarm)
            assert len(stored) < 16_000 + MAX_NAMES_BYTES * bool(arrival.alarm.nodes)
            assert msgspec.json.decode(stored, type=Alarm) == arrival.alarm
