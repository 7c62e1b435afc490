"""A node's way in and out. Each step is stored before its side effect, and is safe to repeat."""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from autoscaler.engine import brakes
from autoscaler.engine.work import Call, Result, Verb, Work
from autoscaler.model.actions import Attempt, Code, Failure
from autoscaler.model.fleet import host_label
from autoscaler.model.nodes import Node, NodeStatus
from autoscaler.model.placement import Answer, Ask, Request, Stage
from autoscaler.model.values import new_id, plural


def add(work: Work, action_id: str, attempt: int = 1) -> None:
    """Records a node that waits for a host."""
    profile, id_ = work.plan(action_id).profile, new_id()
    # Short enough for a host name, with enough of the id never to repeat.
    name = f"{work.draft.cluster.name[:50]}-{id_[:12]}"
    work.draft.nodes[id_] = Node(
        id_,
        name,
        NodeStatus.CREATING,
        work.now,
        profile.driver,
        profile.options,
        action=action_id,
        attempt=attempt,
    )


def retire(work: Work, node: Node, why: str, **changes: Any) -> None:
    """Starts a node on its way out. From here on it always finishes."""
    work.change_node(node, status=NodeStatus.DELETING, why=why, call_deadline=None, **changes)


def abandon(work: Work, node: Node, failure: Failure) -> None:
    """Stops an action waiting for a node. A removal goes on, and a create is undone."""
    assert node.action
    _fail(work, node.action, failure)
    if node.untouched:
        del work.draft.nodes[node.id]
    elif node.status is NodeStatus.CREATING:
        retire(work, node, failure.reason, action=None, leftover=True, **_unsettled(node))
    else:
        work.change_node(node, action=None)


def wanted(work: Work, running: Collection[str]) -> Iterator[Call]:
    """The calls that should start now. `running` holds the tickets of those under way."""
    draft = work.draft
    waiting, creating = [], False
    for node in draft.nodes.values():
        if node.status is NodeStatus.ACTIVE:
            continue
        if node.status is NodeStatus.CREATING and node.claim is None:
            waiting.append(node)
            continue
        verb = Verb.CREATE if node.status is NodeStatus.CREATING else Verb.DELETE
        creating |= verb is Verb.CREATE
        call = Call(verb, draft.cluster.name, node.driver, node)
        if call.ticket not in running and node.not_before <= work.now and not held(work, node):
            yield call
    # Retries go in rounds, so that none is sent to a host whose create is about to fail.
    if waiting and not creating and not draft.claims_wait:
        call = Call(Verb.PLACE, draft.cluster.name, ask=_ask(work, waiting))
        if call.ticket not in running:
            yield call


def _ask(work: Work, waiting: list[Node]) -> Ask:
    assert waiting[0].action
    request = work.plan(waiting[0].action).request
    return ask_for(work, request, tuple(node.id for node in waiting))


def ask_for(work: Work, request: Request, nodes: tuple[str, ...]) -> Ask:
    tried = request.tried | {host for host in brakes.stuck_hosts(work) if host}
    leaving = frozenset(n.id for n in work.draft.nodes.values() if n.status is NodeStatus.DELETING)
    return Ask(work.draft.cluster.name, nodes, replace(request, tried=tried), leaving)


def held(work: Work, node: Node) -> str | None:
    """Why a node's next call may not start. One that a dead worker began is seen through."""
    if work.draft.state.pause is None or node.call_deadline is not None:
        return None
    return brakes.paused(work, work.draft.actions[node.action].alarm if node.action else None)


def begin(work: Work, call: Call) -> None:
    """Notes a call before it starts, so that whoever takes over knows how long it may last."""
    if call.node:
        node = work.draft.nodes[call.node.id]
        unsettled = _unsettled(node) if call.verb is Verb.CREATE else {}
        work.change_node(node, call_deadline=call.deadline, **unsettled)


def placed(work: Work, result: Result) -> None:
    ask, nodes = result.call.ask, work.draft.nodes
    assert ask
    waiting = [nodes[id_] for id_ in ask.nodes if id_ in nodes and nodes[id_].claim is None]
    if not waiting or (action_id := waiting[0].action) is None:
        return
    answer: Answer = result.value or Answer(error=result.error)
    if answer.error:
        work.change_action(action_id, code=Code.WAITING, reason=f"no host yet: {answer.error}")
        return
    action = work.draft.actions[action_id]
    work.change_action(
        action_id,
        code=Code.RUNNING,
        reason=f"creating {plural(len(waiting), 'node')}",
        placements=(*action.placements, answer.stages) if answer.stages else action.placements,
    )
    for node in waiting:
        if claim := answer.claims.get(node.id):
            work.change_node(node, claim=claim)
        else:
            abandon(work, node, _no_host(work, node, answer.stages))


def called(work: Work, result: Result) -> None:
    """Takes in how a create or delete ended."""
    call = result.call
    assert call.node
    node = work.draft.nodes.get(call.node.id)
    if node is None or node.call_deadline != call.deadline:
        return
    if node.action:
        host = host_label(node.host) if node.host else None
        why = node.claim.why if node.claim and call.verb is Verb.CREATE else node.why
        attempt = Attempt(call.verb.value, node.name, host, why, result.error)
        work.change_action(
            node.action, attempts=(*work.draft.actions[node.action].attempts, attempt)
        )
    if call.verb is Verb.DELETE:
        _deleted(work, node, result)
    elif result.error is None:
        _created(work, node, result.value)
    else:
        _create_failed(work, node, result)


def _created(work: Work, node: Node, address: str | None) -> None:
    assert node.action
    work.change_action(node.action, change=work.draft.actions[node.action].change + 1)
    work.change_node(
        node, status=NodeStatus.ACTIVE, address=address, action=None, call_deadline=None
    )


def _create_failed(work: Work, node: Node, result: Result) -> None:
    assert node.action
    settings, request = work.settings.worker, work.plan(node.action).request
    unsettled = _unsettled(node) if result.uncertain else {}
    retire(work, node, "its create failed", action=None, leftover=True, **unsettled)
    if node.host:
        work.change_plan(node.action, request=replace(request, tried=request.tried | {node.host}))
        work.draft.shun(node.host, work.now + settings.host_penalty)
    if node.attempt < settings.max_attempts and not brakes.too_many_stuck(work):
        add(work, node.action, node.attempt + 1)
    else:
        reason = f"gave up after {plural(node.attempt, 'attempt')}; {_last_error(work, node)}"
        _fail(work, node.action, Failure(Code.DRIVER_ERROR, reason))


def _deleted(work: Work, node: Node, result: Result) -> None:
    if result.error is not None:
        if node.action:
            reason = f"the delete of {node.name} failed, and will be tried again: {result.error}"
            abandon(work, node, Failure(Code.DRIVER_ERROR, reason))
        failures = node.failures + 1
        retry = work.now + brakes.retry_delay(work, failures)
        work.change_node(
            node, call_deadline=None, failures=failures, error=result.error, not_before=retry
        )
        return
    if result.call.started >= node.unsettled_until:
        work.draft.bury(node, work.now)
    else:
        # A create may still be running. Only a delete that begins after its deadline is final.
        changes = {"call_deadline": None, "action": None, "failures": 0, "error": None}
        work.change_node(node, not_before=node.unsettled_until, **changes)
    if node.leftover and node.error and not brakes.stuck_hosts(work):
        # The last leftover that could not be deleted has gone, so the driver has recovered.
        brakes.release(work)


def _unsettled(node: Node) -> dict[str, float]:
    """Remembers that nobody saw how the node's last create ended."""
    return {"unsettled_until": max(node.unsettled_until, node.call_deadline or 0)}


def _fail(work: Work, action_id: str, failure: Failure) -> None:
    """An action gives its first failure, except that a lack of hosts yields to any other."""
    known = work.plan(action_id).failure
    if known is None or (known.code is Code.NO_VALID_HOST and failure.code is not known.code):
        work.change_plan(action_id, failure=failure)


def _no_host(work: Work, node: Node, stages: tuple[Stage, ...]) -> Failure:
    if node.attempt > 1:
        return Failure(Code.DRIVER_ERROR, f"no other host is left; {_last_error(work, node)}")
    stuck = brakes.stuck_hosts(work)
    if stuck and any(stage.filter == "retry" and stage.rejected for stage in stages):
        reason = f"no host is left but {len(stuck)} with a failed create that cannot be deleted"
        return Failure(Code.DRIVER_ERROR, f"{reason}: {next(iter(stuck.values()))}")
    if stages and stages[-1].left:
        reason = f"no room is left on the {plural(stages[-1].left, 'host')} that passed the filters"
    elif rejections := [stage for stage in stages if stage.rejected]:
        counts = ", ".join(f"{stage.filter} rejected {stage.rejected}" for stage in rejections)
        reason = f"no host passed the filters: {counts} ({rejections[-1].example})"
    else:
        reason = "the fleet has no hosts"
    return Failure(Code.NO_VALID_HOST, reason)


def _last_error(work: Work, node: Node) -> str:
    assert node.action
    last = next(each for each in work.draft.actions[node.action].attempts[::-1] if each.error)
    return f"the create {f'on {last.host} ' if last.host else ''}failed: {last.error}"
