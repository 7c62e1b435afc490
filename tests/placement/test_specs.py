import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.placement.specs import parse_spec

SIGNS = ["=", "==", "!=", ">=", "<=", ">", "<", "s==", "s!=", "s<", "s>=", "<in>", "<is>", "<or>"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS, lambda x: st.lists(x) | st.dictionaries(st.just("k"), x), max_leaves=5
)


@pytest.mark.parametrize(
    ("spec", "passing", "failing"),
    [
        ("x86", ["x86", ["arm", "x86"]], ["X86", "x86_64", None, [], {"x86": 1}]),
        ("two words", ["two words"], ["two"]),
        ("1", [1, "1"], [1.0, True]),
        ("1.0", [1.0], [1]),
        ("TRUE", [True, "TRUE"], [False, "true", 1]),
        ("= 8", [8, 9, "8.0"], [7.9]),
        ("==8", [8, 8.0, "8"], [9]),
        ("!= 1", [2], [1, "many", False, None]),
        (">= 25", [25, "100"], [24, "nan", "inf"]),
        ("<= 1", [1, -3], [2, True]),
        ("> 1", [1.5], [1]),
        ("<1", [0], [1]),
        ("s== 8", ["8", 8], [8.0]),
        ("s!= a", ["b"], ["a", None]),
        ("s< 9", ["10"], ["9"]),
        ("s<= b", ["b"], ["c"]),
        ("s> b", ["c"], ["b"]),
        ("s>= b", ["b"], ["a"]),
        ("<in> vx", ["avx2", ["sse", "avx"]], ["sse", {"vx": 1}]),
        ("<is> True", [True, "YES", 1, "t"], [False, "maybe", None]),
        ("<is> False", [False, "maybe", 0], ["on", None]),
        ("<or> a <or> 2", ["a", 2], ["b", "<or>", 2.0]),
        ("<all-in> a b", [["b", "c", "a"]], [["a"], "a b", None]),
    ],
)
def test_spec(spec, passing, failing):
    matches = parse_spec(spec)
    assert [value for value in passing + failing if matches(value)] == passing


@pytest.mark.parametrize(
    "spec", [">=", "> many", "= nan", "== 1 2", "s== a b", "<in>", "<or> a b", "<or> a <or>"]
)
def test_a_malformed_spec_is_refused(spec):
    with pytest.raises(ValueError, match=r"operand|number|one word"):
        parse_spec(spec)


@given(st.sampled_from(SIGNS), st.lists(VALUES, max_size=3))
def test_a_list_passes_if_an_element_does_and_no_value_raises(sign, values):
    matches = parse_spec(f"{sign} 1")
    assert matches(values) is any(matches(value) for value in values)


@given(st.integers(-5, 5), st.integers(-5, 5))
def test_exactly_one_order_holds(value, limit):
    held = [sign for sign in ("<", "==", ">") if parse_spec(f"{sign} {limit}")(str(value))]
    assert held == ["<" if value < limit else ">" if value > limit else "=="]
