"""Runs a cluster's policies and merges their effects. Nothing else does."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model.actions import Code, Decision, Verdict
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Bounds
from autoscaler.model.placement import Spread
from autoscaler.model.values import plural
from autoscaler.policies.base import (
    Constrain,
    Effect,
    Outcome,
    Policy,
    Reject,
    Size,
    StartCooldown,
    View,
    counted,
)


class Said(NamedTuple):
    """An effect and the policy that it came from."""

    policy: str
    effect: Effect

    def verdict(self, hook: str) -> Verdict:
        effect = self.effect
        match effect:
            case Reject():
                summary = f"reject ({effect.code})"
            case Size():
                summary = f"size {effect.target}"
            case StartCooldown():
                summary = "start cooldown"
            case Constrain():
                summary = "constrain hosts"
        return Verdict(hook, self.policy, summary, effect.reason)


class Hooks:
    """The enabled policies of one cluster, in file order."""

    def __init__(self, policies: Mapping[str, Policy]) -> None:
        self.policies = policies

    def before(self, view: View, alarm: Alarm, cooldowns: Mapping[str, float]) -> Decision:
        """Decides an alarm. `cooldowns` holds the seconds that each policy has left."""
        sizers = [name for name, policy in self.policies.items() if policy.sizes(alarm.action)]
        if alarm.policy is not None and alarm.policy not in sizers:
            known = ", ".join(sizers) or "none"
            reason = f"no enabled policy {alarm.policy} sizes a {alarm.action}; there is: {known}"
            return Decision(Code.UNKNOWN_POLICY, reason)

        heard: list[Said] = []
        for name, policy in self.policies.items():
            if alarm.policy not in (None, name) and name in sizers:
                continue
            own = replace(view, cooldown_left=0 if alarm.force else cooldowns.get(name, 0))
            for effect in _guarded(policy.before, own, alarm):
                heard.append(Said(name, _fitted(effect, view, alarm.action)))
                if isinstance(heard[-1].effect, Reject):
                    return _merged(heard, view)
        if not any(isinstance(said.effect, Size) for said in heard):
            heard.append(Said("", _fitted(_unaided(view, alarm), view, alarm.action)))
        return _merged(heard, view)

    def spread(self, view: View) -> Spread:
        """The constraints on a new node, whether or not one would be allowed now."""
        alarm = Alarm(view.cluster.name, Event.RESIZE, view.now, size=view.size + 1)
        policies = self.policies.values()
        return _spread(effect for each in policies for effect in _guarded(each.before, view, alarm))

    def after(self, view: View, outcome: Outcome) -> list[Said]:
        """What the policies make of an action that changed the size."""
        return [
            Said(name, effect)
            for name, policy in self.policies.items()
            for effect in _guarded(policy.after, view, outcome)
        ]


def _guarded(hook: Callable[..., Iterable[Effect]], *arguments: object) -> list[Effect]:
    """A plug-in's fault ends one action, and never the worker."""
    try:
        effects = list(hook(*arguments))
    except Exception as error:
        return [Reject(Code.HOOK_ERROR, f"raised {type(error).__name__}: {error}")]
    if not all(isinstance(effect, Effect) for effect in effects):
        return [Reject(Code.HOOK_ERROR, "returned something that is not an effect")]
    return effects


def _unaided(view: View, alarm: Alarm) -> Reject | Size:
    """The size that an alarm asks for when no policy has proposed one."""
    if alarm.action is not Event.RESIZE:
        return counted(view, alarm)
    if not isinstance(alarm.size, int):
        return Reject(Code.INVALID_COUNT, f"the size must be a whole number, not {alarm.size}")
    return Size(alarm.size, alarm.reason if alarm.automatic else f"resize to {alarm.size}")


def _fitted(effect: Effect, view: View, action: Event) -> Effect:
    """Holds a proposed size to the action's direction and the cluster's bounds."""
    if not isinstance(effect, Size):
        return effect
    size, bounds = view.size, view.bounds
    if action.direction and (effect.target - size) * action.direction <= 0:
        return Size(size, effect.reason)
    if not effect.best_effort:
        return _outside(effect, bounds) or effect
    # A cluster that is already past a bound stays where it is, and is not pulled back.
    if effect.target > (high := max(bounds.high, size)):
        return Size(high, f"{effect.reason}, but max_size is {bounds.high}")
    if effect.target < (low := min(bounds.low, size)):
        return Size(low, f"{effect.reason}, but min_size is {bounds.low}")
    return effect


def _outside(size: Size, bounds: Bounds) -> Reject | None:
    start = f"{size.reason}, but a size of {size.target} is"
    if size.target < bounds.low:
        return Reject(Code.BELOW_MIN, f"{start} below min_size {bounds.low}")
    if size.target > bounds.high:
        return Reject(Code.ABOVE_MAX, f"{start} above max_size {bounds.high}")
    return None


def _spread(effects: Iterable[Effect]) -> Spread:
    """A zone must be allowed by all, and has the first weight given. The first affinity holds."""
    zones: dict[str, int] | None = None
    affinity = None
    for effect in effects:
        if isinstance(effect, Constrain):
            affinity = affinity or effect.affinity
            if effect.zones is not None:
                first = effect.zones if zones is None else zones
                zones = {zone: weight for zone, weight in first.items() if zone in effect.zones}
    return Spread(zones, affinity)


def _merged(heard: Sequence[Said], view: View) -> Decision:
    """A rejection wins. Else the largest size does."""
    verdicts = tuple(said.verdict("before") for said in heard)

    def credited(policy: str, reason: str) -> str:
        return f"policy {policy}: {reason}" if policy else reason

    for policy, effect in heard:
        if isinstance(effect, Reject):
            return Decision(effect.code, credited(policy, effect.reason), verdicts=verdicts)
    sizes = [(policy, effect) for policy, effect in heard if isinstance(effect, Size)]
    policy, winner = max(sizes, key=lambda each: each[1].target)
    reason = credited(policy, winner.reason)
    if winner.target == view.size:
        reason += f"; staying at {plural(view.size, 'node')}"
        return Decision(Code.NO_CHANGE, reason, verdicts=verdicts)
    spread = _spread(effect for _, effect in heard)
    return Decision(Code.OK, reason, winner.target - view.size, verdicts, spread)
