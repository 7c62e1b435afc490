"""The transition table, the node table's indexes, and times that move with the clock."""

import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.lifecycle import FINAL, TRANSITIONS, Goal, Phase
from autoscaler.model.nodes import Node, StartedCall
from autoscaler.model.state import ClusterState, ListingState, Pause
from autoscaler.model.times import shifted
from autoscaler.store.node_table import NodeTable


def test_the_manual_draws_the_table():
    manual = (Path(__file__).parents[2] / "docs/explanation/architecture.md").read_text()
    drawn = re.findall(r"^    (\w+) --> (\w+): (\w+)$", manual, re.MULTILINE)
    assert {(start, signal): end for start, end, signal in drawn} == TRANSITIONS


def test_every_phase_leads_to_an_end_and_no_end_leads_on():
    leading = set(FINAL)
    for _ in Phase:
        leading |= {start for (start, _), end in TRANSITIONS.items() if end in leading}
    assert leading == set(Phase)
    assert not FINAL & {start for start, _ in TRANSITIONS}


def test_times_move_and_lengths_and_unset_times_do_not():
    call = StartedCall("call", 10, 20)
    node = Node("a", "a", Phase.GRACE, 5, "lab", {"since": 1}, operation=call, grace=60)
    moved = shifted(node, 100)
    assert (moved.created_at, moved.operation) == (105, StartedCall("call", 110, 120))
    assert (moved.options, moved.grace, moved.not_before) == ({"since": 1}, 60, 0)
    state = ClusterState(3, Pause(until=7), ListingState(unreachable={"h1": 8}))
    assert shifted(state, -2) == ClusterState(
        3, Pause(until=5), ListingState(unreachable={"h1": 6})
    )


IDS = st.sampled_from("abcde")
NODES = st.builds(
    Node,
    IDS,
    st.just("name"),
    st.sampled_from([Phase.CREATING, Phase.ACTIVE]),
    st.just(0),
    st.just("lab"),
    goal=st.sampled_from(Goal),
    action=st.sampled_from([None, "x", "y"]),
)


@given(st.lists(NODES | IDS))
def test_the_indexes_of_a_node_table_match_a_plain_walk(changes):
    table, plain = NodeTable(), {}
    for change in changes:
        if isinstance(change, Node):
            table.put(change)
            plain[change.id] = change
        elif plain.pop(change, None):
            table.remove(change)
        serving = [node for node in plain.values() if node.goal is Goal.SERVING]
        assert (table.counted, table.size) == (serving, len(serving))
        assert table.creating == sum(node.phase is Phase.CREATING for node in serving)
        assert table.changing == {k: n for k, n in plain.items() if n.phase is not Phase.ACTIVE}
        assert {n.id for n in table.of_action("x")} == {
            k for k, n in plain.items() if n.action == "x"
        }
