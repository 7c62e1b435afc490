"""One worker's time with one cluster, from taking its lease to letting it go."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from autoscaler.engine import (
    brakes,
    deciding,
    finishing,
    nodes,
    queueing,
    reconciling,
    results,
    ticking,
)
from autoscaler.engine.work import Call, Result, Work
from autoscaler.model.actions import Code
from autoscaler.model.nodes import Verb
from autoscaler.model.state import Measurement
from autoscaler.model.values import new_id
from autoscaler.store.draft import Draft

Tombstones = Callable[[Draft, Sequence[str]], Mapping[str, float]]
_PLACEMENT_PAUSE = 1.0
_HELD_RECHECK = 2.0
_INBOX_RECHECK = 1.0


@dataclass
class Turn:
    token: str = field(default_factory=new_id)
    # None until the cluster has been read, and again after a commit that may not have landed.
    work: Work | None = None
    running: dict[str, Call] = field(default_factory=dict)
    # Kept until they are committed. Taking one in twice does no harm.
    results: list[Result] = field(default_factory=list)
    # Calls that wait for a permit.
    wanted: list[Call] = field(default_factory=list)
    # When the record next needs a step, if ever, and when this worker takes the next anyway.
    due: float | None = None
    wake_at: float = 0
    _place_at: float = 0
    _revision: str = ""

    def step(self, work: Work, tombstones: Tombstones, *, can_list: bool) -> None:
        """Takes the draft as far as it can go without a call, and works out which to make."""
        for result in self.results:
            self._take_in(work, result, tombstones)
        if not can_list:
            work.remember(listed_by=work.draft.cluster.profile.driver)
        brakes.end_pause_on_time(work)
        queueing.admit(work)
        finishing.finish_done(work)
        agenda = ticking.tick(work)
        deciding.decide_queued(work)
        queueing.shed(work)
        # A scale-in may just have taken the last nodes that a roll-out waited to replace.
        finishing.finish_done(work)

        if can_list:
            time = reconciling.listing_time(work)
            agenda.append(time if time > work.now else reconciling.listing_call(work))
        calls = [each for each in agenda if isinstance(each, Call)]
        times = [each for each in (*agenda, *_times(work)) if not isinstance(each, Call)]
        self.wanted = [call for call in calls if call.ticket not in self.running]
        self.wanted += nodes.wanted(work, self.running)
        self.due = min((time for time in times if time > work.now), default=None)

    def _take_in(self, work: Work, result: Result, tombstones: Tombstones) -> None:
        call = result.call
        if call.query:
            taken = Measurement(str(call.started), call.started, result.value, result.error or "")
            ticking.measure(work, call.query.metric, taken)
        elif call.verb is Verb.LIST:
            buried = tombstones(work.draft, reconciling.strangers(work, result))
            reconciling.compare(work, result, buried)
        elif call.verb is Verb.PLACE:
            results.placed(work, result)
            if result.error or result.value.error:
                self._place_at = work.now + _PLACEMENT_PAUSE
        else:
            results.called(work, result)

    def may_start(self, call: Call, now: float) -> bool:
        return call.verb is not Verb.PLACE or now >= self._place_at

    def forget_draft(self) -> None:
        if self.work:
            self._revision = self.work.draft.revision
        self.work, self.wanted, self.wake_at = None, [], 0

    def resume(self, work: Work) -> None:
        """Goes on from a fresh read. If someone else has written, a listing may be out of date."""
        self.work = work
        if work.draft.revision != self._revision:
            self.results = [each for each in self.results if each.call.verb is not Verb.LIST]
            self.running = {key: c for key, c in self.running.items() if c.verb is not Verb.LIST}

    @property
    def busy(self) -> bool:
        """Whether the lease is still needed."""
        assert self.work
        return bool(self.running or self.wanted) or self.work.creating

    def next_beat(self, now: float) -> float:
        """A step renews the lease. It also reads the inbox, which matters if it could decide."""
        assert self.work
        renewal = self.work.settings.worker.lease_ttl / 3
        beat = renewal if self.work.creating else min(renewal, _INBOX_RECHECK)
        return min(now + beat, self.due or math.inf)


def _times(work: Work) -> list[float]:
    """Every moment at which the record alone calls for another step."""
    draft = work.draft
    times = [node.not_before for node in draft.nodes.values() if node.not_before]
    times += [action.plan.deadline for action in draft.actions.values() if action.plan]
    if (regrow := deciding.regrow_time(work)) is not None:
        times.append(regrow)
    times.append(draft.state.shrink_at)
    if draft.state.pause and draft.state.pause.until:
        times.append(draft.state.pause.until)
    if any(action.code is Code.HELD for action in draft.actions.values()):
        # Nothing tells a worker that an operator has deleted a cooldown's key.
        times += [*draft.cooldowns.values(), work.now + _HELD_RECHECK]
    return times
