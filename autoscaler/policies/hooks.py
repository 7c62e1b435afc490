"""Runs a cluster's policies. Nothing else does."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec.structs import replace

from autoscaler.model.actions import Code, Decision, Terms
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Bounds
from autoscaler.policies import merging
from autoscaler.policies.base import Outcome, Policy, View
from autoscaler.policies.effects import Effect, Reject, Remember, Size
from autoscaler.policies.merging import Said

Cooldowns = Mapping[str, float]
Memories = Mapping[str, Mapping[str, Any]]
_NONE: Mapping[str, Any] = MappingProxyType({})
_MAX_MEMORY_BYTES = 2**16


class Hooks:
    """The enabled policies of one cluster, in file order.

    Each sees only its own entry of `cooldowns`, which is the seconds left, and of `memories`.
    """

    def __init__(self, policies: Mapping[str, Policy]) -> None:
        self.policies = policies
        self.ticking = {n: p for n, p in policies.items() if type(p).tick is not Policy.tick}
        self._moving = {n: p for n, p in policies.items() if type(p).bounds is not Policy.bounds}

    def bounds(self, usual: Bounds, now: float) -> Bounds:
        return merging.bounds(usual, self._moves(now)) if self._moving else usual

    def before(
        self, view: View, alarm: Alarm, cooldowns: Cooldowns, memories: Memories = _NONE
    ) -> Decision:
        sizers = [name for name, policy in self.policies.items() if policy.sizes(alarm.action)]
        if alarm.policy is not None and alarm.policy not in sizers:
            known = ", ".join(sizers) or "none"
            reason = f"no enabled policy {alarm.policy} sizes a {alarm.action}; there is: {known}"
            return Decision(Code.UNKNOWN_POLICY, reason)

        heard = self._moves(view.now)
        for name, policy in self.policies.items():
            if alarm.policy not in (None, name) and name in sizers:
                continue
            own = _own(view, name, _NONE if alarm.force else cooldowns, memories)
            for effect in _guarded(policy.before, own, alarm):
                heard.append(Said(name, merging.fitted(effect, view, alarm.action)))
                if isinstance(heard[-1].effect, Reject):
                    return merging.decision(heard, view, alarm)
        if alarm.action is not Event.REPLACE and not any(isinstance(e, Size) for _, e in heard):
            heard.append(Said("", merging.fitted(merging.unaided(view, alarm), view, alarm.action)))
        return merging.decision(heard, view, alarm)

    def terms(self, view: View) -> Terms:
        """What would bind a new node, whether or not one would be allowed now."""
        alarm = Alarm(view.cluster.name, Event.RESIZE, view.now, size=view.size + 1)
        policies = self.policies.values()
        return merging.terms(e for each in policies for e in _guarded(each.before, view, alarm))

    def after(self, view: View, outcome: Outcome, memories: Memories = _NONE) -> list[Said]:
        return [
            Said(name, effect)
            for name, policy in self.policies.items()
            for effect in _guarded(policy.after, _own(view, name, _NONE, memories), outcome)
        ]

    def tick(self, view: View, cooldowns: Cooldowns, memories: Memories) -> list[Said]:
        return [
            Said(name, effect)
            for name, policy in self.ticking.items()
            for effect in _guarded(policy.tick, _own(view, name, cooldowns, memories))
        ]

    def _moves(self, now: float) -> list[Said]:
        moving = self._moving.items()
        return [Said(name, e) for name, policy in moving for e in _guarded(policy.bounds, now)]


def _own(view: View, name: str, cooldowns: Cooldowns, memories: Memories) -> View:
    return replace(view, cooldown_left=cooldowns.get(name, 0), memory=memories.get(name, _NONE))


def _guarded(hook: Callable[..., Iterable[Effect]], *arguments: object) -> list[Effect]:
    """A plug-in's fault ends one action, and never the worker."""
    try:
        effects = list(hook(*arguments))
        for effect in effects:
            if not isinstance(effect, Effect):
                raise TypeError(f"a {type(effect).__name__} is not an effect")
            if isinstance(effect, Size) and not isinstance(effect.target, int):
                raise TypeError(f"a size must be an int, not {effect.target!r}")
            # A struct does not check the types of its fields when it is built.
            msgspec.convert(msgspec.structs.asdict(effect), type(effect))
            memory = msgspec.json.encode(effect.memory) if isinstance(effect, Remember) else b""
            if len(memory) > _MAX_MEMORY_BYTES:
                raise ValueError("its memory is over 64 KiB")
    except Exception as error:
        return [Reject(Code.HOOK_ERROR, f"raised {type(error).__name__}: {error}")]
    return effects
