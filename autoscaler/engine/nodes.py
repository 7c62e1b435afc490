"""A node's way in and out: steps that are stored before their side effects, and safe to repeat."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from autoscaler.engine import brakes
from autoscaler.engine.work import Call, Work
from autoscaler.model.actions import Failure
from autoscaler.model.nodes import CREATE, DELETE, PLACE, Node, NodeStatus, Step, Verb
from autoscaler.model.placement import Ask, Request
from autoscaler.model.values import new_id


def add(work: Work, action_id: str, attempt: int = 1) -> None:
    """Records a node that is yet to be placed and created."""
    plan, id_ = work.plan(action_id), new_id()
    profile = plan.profile
    # Short enough for a host name, with enough of the id never to repeat.
    name = f"{work.draft.cluster.name[:50]}-{id_[:12]}"
    steps = (PLACE, CREATE) if profile.placement == "filters" else (CREATE,)
    work.draft.nodes[id_] = Node(
        id_,
        name,
        NodeStatus.CREATING,
        work.now,
        profile.driver,
        profile.options,
        profile=profile.digest,
        steps=steps + plan.way_in,
        action=action_id,
        attempt=attempt,
    )


def take_steps(work: Work, node: Node, steps: Sequence[Step], **changes: Any) -> None:
    """Gives a node the steps that it has left. A wait is no more than a time before the next."""
    not_before = 0.0
    while steps and steps[0].verb is Verb.WAIT:
        not_before, steps = work.now + steps[0].seconds, steps[1:]
    fresh = {"call_deadline": None, "step_deadline": None, "failures": 0, "error": None}
    work.change_node(node, steps=tuple(steps), **{"not_before": not_before, **fresh, **changes})


def retire(work: Work, node: Node, why: str, way_out: Sequence[Step], **changes: Any) -> None:
    """Starts a node on its way out. From here on it always finishes."""
    take_steps(work, node, way_out, status=NodeStatus.DELETING, why=why, **changes)


def scrap(work: Work, node: Node, why: str, *, uncertain: bool) -> None:
    """Retires a node whose way in has failed. It may half exist, and may have joined something."""
    assert node.action
    if CREATE in node.steps:
        way_out, until = [DELETE], unsettled(node) if uncertain else node.unsettled_until
    else:
        way_out = [step for step in work.plan(node.action).way_out if step.verb is not Verb.WAIT]
        until = node.unsettled_until
    retire(work, node, why, way_out, action=None, leftover=True, unsettled_until=until)


def abandon(work: Work, node: Node, failure: Failure) -> None:
    """Stops an action waiting for a node. A removal goes on, and a create is undone."""
    assert node.action
    work.fail(node.action, failure)
    if node.untouched:
        del work.draft.nodes[node.id]
    elif node.status is NodeStatus.CREATING:
        scrap(work, node, failure.reason, uncertain=True)
    else:
        work.change_node(node, action=None)


def wanted(work: Work, running: Collection[str]) -> Iterator[Call]:
    """The calls that should start now. `running` holds the tickets of those under way."""
    draft, cluster = work.draft, work.draft.cluster.name
    waiting, creating = [], False
    for node in draft.nodes.values():
        if not node.steps:
            continue
        step = node.steps[0]
        if step.verb is Verb.PLACE:
            waiting.append(node)
            continue
        creating |= node.status is NodeStatus.CREATING
        if step.verb is Verb.HOOK:
            # The try at the very deadline gets a moment too.
            limit = max(_hook_deadline(work, node) - work.now, 1)
            call = Call(step.verb, cluster, f"hook:{step.hook}", node, limit=limit)
        else:
            call = Call(step.verb, cluster, node.driver, node)
        if call.ticket not in running and node.not_before <= work.now and not held(work, node):
            yield call
    # Retries go in rounds, so that none is sent to a host whose create is about to fail.
    if waiting and not creating and not draft.claims_wait:
        assert waiting[0].action
        plan = work.plan(waiting[0].action)
        replaced = plan.rollout.batch if plan.rollout else ()
        ask = ask_for(work, plan.request, tuple(node.id for node in waiting), replaced)
        if (call := Call(Verb.PLACE, cluster, ask=ask)).ticket not in running:
            yield call


def ask_for(
    work: Work, request: Request, nodes: tuple[str, ...], replaced: Collection[str] = ()
) -> Ask:
    tried = request.tried | {host for host in brakes.stuck_hosts(work) if host}
    leaving = {node.id for node in work.draft.nodes.values() if node.status is NodeStatus.DELETING}
    request = replace(request, tried=tried)
    return Ask(work.draft.cluster.name, nodes, request, frozenset({*leaving, *replaced}))


def held(work: Work, node: Node) -> str | None:
    """Why a node's next call may not start. What has begun to come in is seen through."""
    joining = node.status is NodeStatus.CREATING
    if work.draft.state.pause is None or node.call_deadline or (joining and not node.untouched):
        return None
    alarm = work.draft.actions[node.action].alarm if node.action else None
    return brakes.paused(work, 1 if joining else -1, alarm)


def begin(work: Work, call: Call) -> None:
    """Notes a call before it starts, so that whoever takes over knows how long it may last."""
    if call.node:
        node = work.draft.nodes[call.node.id]
        work.change_node(
            node,
            call_deadline=call.deadline,
            step_deadline=_hook_deadline(work, node) if call.verb is Verb.HOOK else None,
            unsettled_until=unsettled(node) if call.verb is Verb.CREATE else node.unsettled_until,
        )


def _hook_deadline(work: Work, node: Node) -> float:
    """A hook whose worker died starts afresh, since it may never have been called."""
    if node.step_deadline is None or node.call_deadline is not None:
        return work.now + node.steps[0].seconds
    return node.step_deadline


def unsettled(node: Node) -> float:
    """Until when a create of this node, whose end nobody saw, may take effect."""
    return max(node.unsettled_until, node.call_deadline or 0)
