import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Bounds, Cluster, Profile
from autoscaler.policies import Outcome, Policy, View
from autoscaler.policies.chain import PolicyChain
from autoscaler.policies.scaling import Adjustment, Kind, Scaling

OUT, IN = Event.SCALE_OUT, Event.SCALE_IN
EXACT, PERCENT = Kind.EXACT_CAPACITY, Kind.CHANGE_IN_PERCENTAGE
BOUNDS = Bounds(2, 500)


def view(size):
    return View(0, Cluster("web", Profile("noop")), size, BOUNDS)


def scaling(event, **adjustment):
    return Scaling(event, adjustment=Adjustment(**adjustment))


def decide(policies, action, size, cooldowns=None, **fields):
    """The change in size, or else the code. The policies are named a, b, c and d."""
    hooks = PolicyChain(dict(zip("abcd", policies, strict=False)), 1000)
    decision = hooks.before(view(size), Alarm("web", action, 0, **fields), cooldowns or {})
    return decision.change if decision.code is Code.OK else decision.code


@pytest.mark.parametrize(
    ("event", "adjustment", "size", "count", "expected"),
    [
        (OUT, {}, 5, None, 1),
        (IN, {"number": 3}, 5, None, -3),
        (IN, {"number": 4}, 5, None, "below_min"),
        (IN, {"number": 4, "best_effort": True}, 5, None, -3),
        (IN, {"best_effort": True}, 1, None, "no_change"),
        (OUT, {"number": 2}, 499, None, "above_max"),
        (OUT, {"best_effort": True}, 499, 9, 1),
        (OUT, {"best_effort": True}, 600, None, "no_change"),
        (OUT, {}, 0, None, "below_min"),
        (OUT, {"best_effort": True}, 0, None, 1),
        (OUT, {"type": EXACT, "number": 8}, 5, None, 3),
        (OUT, {"type": EXACT, "number": 3}, 5, None, "no_change"),
        (IN, {"type": EXACT, "number": 0, "best_effort": True}, 5, None, -3),
        (OUT, {"type": PERCENT, "number": 50}, 7, None, 3),
        (OUT, {"type": PERCENT, "number": 18.4}, 375, None, 69),
        (OUT, {"type": PERCENT, "number": 1, "min_step": 2}, 7, None, 2),
        (OUT, {"type": PERCENT, "number": 1, "min_step": 0}, 7, None, "no_change"),
        (OUT, {"number": 9}, 5, 2, 2),
        (OUT, {}, 5, 0, "invalid_count"),
        (OUT, {}, 5, "2.5", "invalid_count"),
    ],
)
def test_one_policy(event, adjustment, size, count, expected):
    assert decide([scaling(event, **adjustment)], event, size, count=count) == expected


def test_a_cooldown_comes_first_and_stops_only_its_own_event():
    policies, cooling = [scaling(OUT)], {"a": 1}
    assert decide(policies, OUT, 5, cooling, count=0) == "cooldown"
    assert decide(policies, OUT, 5, cooling, force=True) == 1
    assert decide(policies, IN, 5, cooling) == -1


def test_no_change_stops_a_scale_in_but_not_a_scale_out():
    assert decide([scaling(IN, type=EXACT, number=5), scaling(IN)], IN, 5) == "no_change"
    assert decide([scaling(OUT, type=EXACT, number=5), scaling(OUT)], OUT, 5) == 1


def test_an_alarm_may_name_one_policy():
    policies = [scaling(OUT, number=9), scaling(OUT, number=2), scaling(IN)]
    assert decide(policies, OUT, 5, {"a": 1}, policy="b") == 2
    assert decide(policies, OUT, 5, policy="c") == "unknown_policy"


def test_a_policy_that_raises_ends_only_the_action():
    class Broken(Policy, frozen=True):
        def before(self, view, alarm):
            raise KeyError("oops")

    assert decide([Broken()], OUT, 5) == "hook_error"


@pytest.mark.parametrize(
    ("action", "started"), [(OUT, ["any", "own"]), (IN, ["any"]), (Event.RESIZE, [])]
)
def test_which_cooldowns_start(action, started):
    policies = {when: Scaling(OUT, when, Adjustment(cooldown=60)) for when in ("any", "own")}
    heard = PolicyChain(policies | {"none": scaling(OUT)}, 1000).after(
        view(6), Outcome(action, 5, 6)
    )
    assert [(name, effect.seconds) for name, effect in heard] == [(name, 60) for name in started]


ADJUSTMENTS = st.builds(
    Adjustment, st.sampled_from(Kind), st.integers(1, 600), st.integers(0, 3), st.booleans()
)
EVENTS = st.sampled_from([OUT, IN])


@given(EVENTS, ADJUSTMENTS, st.integers(0, 600))
def test_a_change_goes_the_right_way_and_never_past_the_bound_ahead(event, adjustment, size):
    change = decide([Scaling(event, adjustment=adjustment)], event, size)
    if isinstance(change, int):
        assert change * event.direction > 0
        assert size + change <= BOUNDS.high if event is OUT else size + change >= BOUNDS.low
    elif adjustment.best_effort:
        assert change == "no_change"


@given(EVENTS, st.lists(ADJUSTMENTS, min_size=2, max_size=4), st.integers(2, 500))
def test_the_first_rejection_wins_and_else_the_most_nodes(event, adjustments, size):
    policies = [Scaling(event, adjustment=each) for each in adjustments]
    alone = [decide([policy], event, size) for policy in policies]
    changes = [0 if each == "no_change" else each for each in alone]
    rejections = [each for each in changes if isinstance(each, Code)]
    expected = rejections[0] if rejections else max(changes) or "no_change"
    assert decide(policies, event, size) == expected
