"""Taking in how a node's call ended. Taking one result in twice changes nothing."""

from msgspec.structs import replace

from autoscaler.engine import brakes, nodes
from autoscaler.engine.work import Result, Work
from autoscaler.model.actions import Attempt, Code, Failure
from autoscaler.model.fleet import host_label
from autoscaler.model.nodes import DELETE, PLACE, Created, Node, NodeStatus, Verb
from autoscaler.model.placement import Answer, Claim, Stage
from autoscaler.model.values import plural

# A hook is also a readiness check, so it is asked more often than a failing delete.
_SLOWEST_HOOK_RETRY = 3


def placed(work: Work, result: Result) -> None:
    ask, known = result.call.ask, work.draft.nodes
    assert ask
    waiting = [known[id_] for id_ in ask.nodes if id_ in known and PLACE in known[id_].steps]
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
            work.change_node(node, claim=claim, steps=node.steps[1:])
        else:
            nodes.abandon(work, node, _no_host(work, node, answer.stages))


def called(work: Work, result: Result) -> None:
    call = result.call
    assert call.node
    node = work.draft.nodes.get(call.node.id)
    if node is None:
        return
    if node.call_deadline != call.deadline:
        if call.verb is Verb.CREATE and node.unsettled_until == call.deadline:
            _written_off_create_ended(work, node, result)
        return
    if result.error and call.verb is Verb.HOOK and work.now < (node.step_deadline or 0):
        _retry(work, node, result.error)
        return
    _note_attempt(work, node, result.error)
    if result.error is None:
        _succeeded(work, node, result)
    elif node.status is NodeStatus.CREATING:
        _create_failed(work, node, uncertain=result.uncertain)
    elif call.verb is Verb.DELETE:
        if node.action:
            reason = f"the delete of {node.name} failed, and will be tried again: {result.error}"
            nodes.abandon(work, node, Failure(Code.DRIVER_ERROR, reason))
        _retry(work, node, result.error)
    else:
        # No hook can stop a removal.
        if node.action:
            reason = f"the {node.steps[0]} failed for {node.name}: {result.error}"
            work.fail(node.action, Failure(Code.HOOK_ERROR, reason))
        _next_step(work, node)


def _written_off_create_ended(work: Work, node: Node, result: Result) -> None:
    """Now that it is known to be over, the last delete need not wait for its deadline."""
    assert result.call.node
    if not result.uncertain:
        until = max(nodes.unsettled(result.call.node), work.now)
        work.change_node(node, unsettled_until=until, not_before=min(node.not_before, until))


def _note_attempt(work: Work, node: Node, error: str | None) -> None:
    if node.action:
        step, host = node.steps[0], host_label(node.host) if node.host else None
        why = node.claim.why if node.claim and step.verb is Verb.CREATE else node.why
        attempt = Attempt(str(step), node.name, host, "" if step.hook else why, error)
        attempts = (*work.draft.actions[node.action].attempts, attempt)
        work.change_action(node.action, attempts=attempts)


def _retry(work: Work, node: Node, error: str) -> None:
    failures = node.failures + 1
    time = work.now + brakes.retry_delay(work, failures)
    if node.step_deadline is not None:
        time = min(time, work.now + _SLOWEST_HOOK_RETRY, node.step_deadline)
    work.change_node(node, call_deadline=None, failures=failures, error=error, not_before=time)
    if node.action and node.step_deadline and work.draft.nodes[node.id].action:
        reason = f"trying the {node.steps[0]} for {node.name} again: {error}"
        work.change_action(node.action, code=Code.WAITING, reason=reason)


def _succeeded(work: Work, node: Node, result: Result) -> None:
    call = result.call
    if call.verb is Verb.CREATE:
        made: Created = result.value
        claim = node.claim
        if claim is None and made.host:
            claim = Claim(made.host, made.nodename or made.host, why="the back end chose it")
        work.change_node(node, address=made.address, ref=made.ref, claim=claim)
    if call.verb is Verb.DELETE and call.started < node.unsettled_until:
        # A create may still be running. Only a delete that begins after its deadline is final.
        nodes.take_steps(work, node, node.steps, not_before=node.unsettled_until, action=None)
    else:
        _next_step(work, node)
    if node.leftover and node.error and DELETE in node.steps[:1] and not brakes.stuck_hosts(work):
        # The last leftover that could not be deleted has gone, so the driver has recovered.
        brakes.release(work)


def _next_step(work: Work, node: Node) -> None:
    if steps := node.steps[1:]:
        nodes.take_steps(work, node, steps)
    elif node.status is NodeStatus.DELETING:
        work.draft.bury(node, work.now)
    else:
        assert node.action
        work.change_action(node.action, change=work.draft.actions[node.action].change + 1)
        nodes.take_steps(work, node, (), status=NodeStatus.ACTIVE, action=None)


def _create_failed(work: Work, node: Node, *, uncertain: bool) -> None:
    assert node.action
    settings, request = work.settings.worker, work.plan(node.action).request
    nodes.scrap(work, node, "its create failed", uncertain=uncertain)
    if node.host:
        work.change_plan(node.action, request=replace(request, tried=request.tried | {node.host}))
        work.draft.shun(node.host, work.now + settings.host_penalty)
    if node.attempt < settings.max_attempts and not brakes.too_many_stuck(work):
        nodes.add(work, node.action, node.attempt + 1)
    else:
        reason = f"gave up after {plural(node.attempt, 'attempt')}; {_last_error(work, node)}"
        work.fail(node.action, Failure(Code.DRIVER_ERROR, reason))


def _no_host(work: Work, node: Node, stages: tuple[Stage, ...]) -> Failure:
    if node.attempt > 1:
        return Failure(Code.DRIVER_ERROR, f"no other host is left; {_last_error(work, node)}")
    stuck = brakes.stuck_hosts(work)
    if stuck and any(stage.filter == "retry" and stage.rejected for stage in stages):
        reason = f"no host is left but {len(stuck)} with a failed create that cannot be deleted"
        return Failure(Code.DRIVER_ERROR, f"{reason}: {next(iter(stuck.values()))}")
    if stages and stages[-1].left:
        reason = f"no place is left on the {plural(stages[-1].left, 'host')} that passed"
    elif rejections := [stage for stage in stages if stage.rejected]:
        counts = ", ".join(f"{stage.filter} rejected {stage.rejected}" for stage in rejections)
        reason = f"no host passed the filters: {counts} ({rejections[-1].example})"
    else:
        reason = "the fleet has no hosts"
    return Failure(Code.NO_VALID_HOST, reason)


def _last_error(work: Work, node: Node) -> str:
    assert node.action
    last = next(each for each in work.draft.actions[node.action].attempts[::-1] if each.error)
    return f"the {last.verb} {f'on {last.host} ' if last.host else ''}failed: {last.error}"
