import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode as store
from msgspec.structs import replace

from autoscaler.alarms.fields import count_of
from autoscaler.alarms.native import encode
from autoscaler.alarms.read import read
from autoscaler.model.alarms import MAX_MESSAGE_BYTES, Alarm, AlarmState, Event, Message
from autoscaler.model.errors import BadInput

NOW = 1_800_000_000.0
THEN = 1_773_064_931  # 2026-03-09T14:02:11Z
PLAIN = {"cluster": "web", "action": "scale_out"}
ALARM = Alarm("web", Event.SCALE_OUT, NOW)


def body(**fields):
    return json.dumps(PLAIN | fields).encode()


def one(data, **properties):
    [alarm] = read(Message(data, **properties), NOW)
    return alarm


def nested(levels):
    return body()[:-1] + b', "x": ' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"action": " Cluster-Scale-In"}, {"action": Event.SCALE_IN}),
        ({"action": "resize", "size": "0"}, {"action": Event.RESIZE, "size": 0}),
        ({"params": {"count": "3"}}, {"count": 3}),
        ({"count": 2, "params": {"count": 3}}, {"count": 2}),
        ({"count": None, "id": " ", "state": "", "time": "", "params": 7, "other": {}}, {}),
        ({"cluster": 42, "id": 2**70}, {"cluster": "42", "id": str(2**70)}),
        ({"id": "\ud800", "reason": "a\udfff"}, {"id": "\\ud800", "reason": "a\\udfff"}),
        ({"alarm": "cpu", "state": "No data"}, {"name": "cpu", "state": AlarmState.NO_DATA}),
        ({" Policy ": " grow ", "VALUE": "91.5"}, {"policy": "grow", "value": 91.5}),
        ({"value": float("nan")}, {}),
        ({"value": float("-inf")}, {}),
        ({"reason": "x" * 5000}, {"reason": "x" * 999 + "…"}),
        ({"force": True}, {"force": True}),
        ({"force": "false", "automatic": True}, {}),
        ({"Cluster": "web", "note": 1, "Note": 2, "payload": {}}, {}),
        ({"time": NOW + 1}, {}),
    ],
)
def test_fields(fields, expected):
    assert one(body(**fields)) == replace(ALARM, **expected)


@pytest.mark.parametrize(
    ("value", "count"),
    [
        *[(two, 2) for two in (2, 2.0, " 2", "2.0", "+2")],
        *[(None, None), (0, 0), (-1, -1), (10**400, 10**18), (-1e300, -(10**18))],
        *[(2.5, "2.5"), (True, "true"), ("two", "two"), ("", '""'), ([2], "[2]")],
    ],
    ids=lambda value: str(value)[:10],
)
def test_counts(value, count):
    assert repr(count_of(value)) == repr(count)


@pytest.mark.parametrize(
    "time",
    [
        THEN,
        f" {THEN}.0",
        "2026-03-09T14:02:11Z",
        "2026-03-09t14:02:11.000000000z",
        "2026-03-09 16:02:11+02:00",
        "2026-03-09T09:02:11-0500",
        "2026-03-09 14:02:11 UTC",
        "2026-03-09 14:02:11 +0000 UTC",
        "20260309T140211Z",
    ],
)
def test_times(time):
    assert one(body(time=time)).time == THEN


def test_a_leap_second_is_a_time():
    assert one(body(time="2016-12-31T23:59:60Z")).time == 1_483_228_799


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings(encoding):
    text = json.dumps(PLAIN | {"reason": "überlastet"}, ensure_ascii=False)
    assert one(text.encode(encoding)).reason == "überlastet"


def test_the_body_goes_before_the_properties():
    assert one(body(), id="a", time=5) == replace(ALARM, id="a", time=5)
    assert one(body(id="b", time=0), id="a", time=5) == replace(ALARM, id="b", time=0)


@pytest.mark.parametrize("enveloped", [False, True])
@pytest.mark.parametrize(
    ("own", "expected"), [({}, ("m", THEN)), ({"id": "own", "time": 5}, ("own", 5))]
)
def test_notifications(enveloped, own, expected):
    sent = {"message_id": "m", "timestamp": "2026-03-09 14:02:11.000000", "payload": PLAIN | own}
    sent["event_type"] = "cpu.high"
    if enveloped:
        sent = {"oslo.version": "2.0", "oslo.message": json.dumps(sent)}
    alarm = one(json.dumps(sent).encode(), id="amqp", time=1)
    assert (alarm.cluster, alarm.id, alarm.time) == ("web", *expected)


def test_the_limits_are_inclusive():
    assert one(nested(32)) == one(body().ljust(MAX_MESSAGE_BYTES)) == ALARM


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not JSON"),
        (b'{"cluster": "\xff"}', "not JSON"),
        (b'{"count": ' + b"9" * 5000 + b"}", "not JSON"),
        (b"[]", "one JSON object"),
        (body().ljust(MAX_MESSAGE_BYTES + 1), "1 MiB"),
        (nested(33), "32 levels"),
        (nested(100_000), "32 levels"),
        (json.dumps({"oslo.message": nested(33).decode()}).encode(), "32 levels"),
        (b'{"oslo.message": 1}', "'oslo.message'"),
        (b'{"event_type": "x", "payload": "up"}', "'payload'"),
        (body(cluster=None), "'cluster' is missing"),
        (body(cluster=["web"]), "'cluster' must be text"),
        (body(CLUSTER="db"), "'cluster' is given more than once"),
        (body(action=None), "'action' is missing"),
        (body(action="pause"), "'action' is 'pause'"),
        (body(action="resize", count=3), "'size' is missing"),
        (body(id="x" * 256), "'id' is longer than 255"),
        (body(state="resolved"), "'state' is 'resolved'"),
        (body(time="2026-03-09 14:02:11"), "'time' .* no zone"),
        (body(time="03/09/2026 14:02"), "'time' is '03/09/2026 14:02'"),
        (body(time=-1), "'time'"),
        (body(time=True), "'time'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(data, reason):
    with pytest.raises(BadInput, match=reason):
        one(data)


def test_a_defect_is_the_reason():
    with pytest.raises(BadInput, match=r"^compressed$"):
        one(body(), defect="compressed")


any_text = st.text(st.characters(categories=["L", "N", "P", "Z", "Cc", "Cs"]), max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | any_text
times = st.datetimes().map(lambda moment: f"{moment.isoformat()}+23:59")
keys = st.sampled_from(
    [*PLAIN, "count", "size", "id", "time", "policy", "alarm", "state", "value", "reason", "params"]
)
values = scalars | times | st.lists(scalars, max_size=2) | st.dictionaries(keys, scalars)
names = st.none() | st.from_regex(r"[\w.-]{1,20}", fullmatch=True)


@given(st.binary() | st.dictionaries(keys, values, max_size=3).map(lambda fields: body(**fields)))
def test_any_message_gives_something_that_can_be_stored(data):
    try:
        result = one(data)
    except BadInput as error:
        result = str(error)
    assert len(store(result)) < 10_000


@given(
    st.builds(
        Alarm,
        cluster=names.filter(bool),
        action=st.sampled_from([Event.SCALE_OUT, Event.SCALE_IN, Event.RESIZE]),
        time=st.floats(0, NOW),
        id=names,
        count=values.map(count_of),
        size=st.integers(0, 1000),
        policy=names,
        name=names,
        state=st.sampled_from(AlarmState),
        value=st.none() | st.floats(-1e300, 1e300),
        reason=st.text().map(str.strip),
        force=st.booleans(),
    )
)
def test_an_encoded_alarm_reads_back(alarm):
    assert one(encode(alarm)) == alarm
