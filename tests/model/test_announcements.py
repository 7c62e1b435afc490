"""The rule that keeps a flapping condition from flooding a receiver."""

from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.announcements import FORGET_AFTER, LONGEST_WAIT, review


def announcements(spans, step=5):
    """Plays spans of (present, seconds), and gives each announcement's time and `holds`."""
    last, now, made = None, 0, []
    for present, seconds in spans:
        for _ in range(0, seconds, step):
            new = review(last, present, now)
            if bool(new and new.holds) != bool(last and last.holds):
                made.append((now, new.holds))
            assert not present or new.holds
            last, now = new, now + step
    return made


def test_one_spell_is_announced_as_it_begins_and_as_it_ends():
    assert announcements([(False, 10), (True, 20), (False, 5000)]) == [(10, True), (30, False)]


def test_a_condition_that_returns_after_an_hour_is_new():
    spell = [(True, 10), (False, FORGET_AFTER + 10)]
    assert [time for time, _ in announcements(spell * 2)] == [0, 10, 3620, 3630]


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 900)), min_size=1, max_size=60))
def test_any_flapping_makes_few_announcements_and_the_last_is_its_end(spells):
    spans = [span for on, off in spells for span in ((True, on), (False, off))]
    made = [holds for _, holds in announcements([*spans, (False, LONGEST_WAIT + 5)])]
    assert made == [True, False] * (len(made) // 2)
    # Waits of 0, 60, 120, 240 and 480 seconds can each run out, and one of 960 only at the end.
    assert len(made) <= 12


def test_a_clock_that_goes_back_does_not_put_off_an_end():
    flapped = review(review(review(None, True, 9000), False, 9001), True, 9002)
    away = review(review(flapped, False, 9003), False, 100)
    assert (away.holds, review(away, False, 160).holds) == (True, False)
