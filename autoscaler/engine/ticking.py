"""What policies do with no action: take in measurements, query, remember and submit."""

from collections.abc import Iterator

from autoscaler.engine.work import Call, Work
from autoscaler.model.actions import Action, Decision
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.nodes import Verb
from autoscaler.model.state import Measurement
from autoscaler.model.values import new_id
from autoscaler.policies.effects import Query, Reject, Remember, Submit, WakeAt

_METRICS_KEPT = 32


def measure(work: Work, metric: str, measurement: Measurement) -> None:
    """Replaces the last measurement, unless that was taken later. Policies see each one."""
    known = work.draft.state.measurements
    if metric not in known or known[metric].time <= measurement.time:
        latest = sorted((known | {metric: measurement}).items(), key=lambda each: each[1].time)
        work.remember(measurements=dict(latest[-_METRICS_KEPT:]))
        tick(work)


def tick(work: Work) -> list[Call | float]:
    """Returns the queries that are due, and the times at which to tick again."""
    state = work.draft.state
    if gone := (state.memory.keys() | state.submitted.keys()) - work.hooks.policies.keys():
        work.remember(
            memory={name: each for name, each in state.memory.items() if name not in gone},
            submitted={name: each for name, each in state.submitted.items() if name not in gone},
        )
    return list(_tick(work)) if work.hooks.ticking else []


def _tick(work: Work) -> Iterator[Call | float]:
    cluster = work.draft.cluster.name
    for said in work.hooks.tick(work.view(), work.cooldowns(), work.draft.state.memory):
        policy, effect = said
        reason = f"policy {policy}: {effect.reason}"
        match effect:
            case Remember():
                work.memorise(policy, effect.memory)
            case WakeAt():
                yield effect.time
            case Query():
                last = work.draft.state.measurements.get(effect.metric)
                if last and last.time + effect.interval > work.now:
                    yield last.time + effect.interval
                else:
                    yield Call(Verb.QUERY, cluster, f"source:{effect.source}", query=effect)
            case Submit():
                alarm = Alarm(
                    cluster,
                    Event(effect.action),
                    time=0,
                    count=effect.count,
                    size=effect.size,
                    nodes=tuple(effect.nodes),
                    reason=reason,
                    automatic=True,
                )
                work.remember(submitted=work.draft.state.submitted | {policy: alarm})
            case Reject():
                alarm = Alarm(cluster, Event.REPORT, work.now, automatic=True)
                decision = Decision(effect.code, reason, verdicts=(said.verdict("tick"),))
                work.report(f"policy {policy}", Action(new_id(), alarm, work.now), decision)
