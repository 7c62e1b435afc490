"""The value of a Grafana alert, in each form that Grafana has written it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.senders import FIRED, addressed, alert, group, measured


def value_of(one):
    return addressed(group(one, orgId=1)).value


@pytest.mark.parametrize(
    ("results", "value"),
    [
        *[([("reduce", n), FIRED], n) for n in (0, 1, -1, -2.5, 87.4)],
        ([("reduce", "1e+06"), FIRED], 1e6),
        ([("reduce", 1), ("threshold", 0)], 1),
        ([("query", 0), FIRED], 0),
        ([("query", 0), ("reduce", 0), FIRED], 0),
        ([("query", "NaN"), ("reduce", 0), FIRED], 0),
        ([("reduce", 0), ("math", 1)], 0),
        ([("reduce", 0), ("reduce", 0), ("math", 1)], 0),
        ([("math", 42), FIRED], 42),
        ([("reduce", 0), ("reduce", 80), ("math", 1)], None),
        ([("reduce", 0), ("reduce", 1), ("math", 1)], None),
        ([("reduce", 0.9), ("math", 90), FIRED], None),
        *[([("reduce", word), FIRED], None) for word in ("NaN", "+Inf", "null")],
        ([FIRED], None),
        ([("", -3), ("", 1)], -3),
        ([("", 0), ("", 1)], None),
    ],
)
def test_the_type_tells_a_measurement_from_a_condition(results, value):
    assert value_of(measured(*results)) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[ var='B' labels={} value=24.5 ], [ var='C' labels={} value=1 ]", 24.5),
        ("[ metric='jobs' labels={} value=0 ]", 0),
        ("[ var='B0' metric='jobs' labels={a=b} value=1 ]", 1),
        ("[ var='B0' metric='jobs' labels={} type='classic_conditions' value=0 ]", 0),
        ("[ metric='a' labels={} value=0 ], [ metric='b' labels={} value=7 ]", None),
    ],
)
def test_the_text_is_enough(text, value):
    assert value_of(alert() | {"valueString": text}) == value
    assert value_of(alert(notes={"__value_string__": text})) == value


@pytest.mark.parametrize("text", [None, "", "empty frame", 7, ["x"], "[ var='B' labels={"])
def test_without_usable_text_only_values_count(text):
    assert value_of(alert(values={"B": -5, "C": 1}) | {"valueString": text}) == -5
    assert value_of(alert(values={"B": 0, "C": 1}) | {"valueString": text}) is None


def test_the_annotation_goes_first():
    assert value_of(measured(("reduce", 0), FIRED) | {"annotations": {"value": "7"}}) == 7


pieces = st.sampled_from(["a=/x/{id}", "}", " ], [ ", "'", "\n", " type='math'", " value=9 ]"])


@given(st.floats(-1e300, 1e300) | st.sampled_from([0, 1]), st.lists(pieces, max_size=4))
def test_any_number_is_found_among_any_labels(number, labels):
    assert value_of(measured(("reduce", number), FIRED, labels="".join(labels))) == number
