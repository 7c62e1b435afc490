"""One worker's time with one cluster, from taking its lease to letting it go."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from autoscaler.engine import deciding, finishing, nodes, queueing, reconciling
from autoscaler.engine.work import Call, Result, Verb, Work
from autoscaler.model.nodes import NodeStatus
from autoscaler.model.values import new_id
from autoscaler.store.draft import Draft

Tombstones = Callable[[Draft, Sequence[str]], Mapping[str, float]]
_PLACEMENT_PAUSE = 1.0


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
            if result.call.verb is Verb.LIST:
                buried = tombstones(work.draft, reconciling.strangers(work, result))
                reconciling.compare(work, result, buried)
            elif result.call.verb is Verb.PLACE:
                nodes.placed(work, result)
                if result.error or result.value.error:
                    self._place_at = work.now + _PLACEMENT_PAUSE
            else:
                nodes.called(work, result)
        if not can_list:
            work.remember(listed_by=work.draft.cluster.profile.driver)

        queueing.admit(work)
        finishing.finish_done(work)
        deciding.decide_queued(work)
        queueing.shed(work)

        self.wanted = list(nodes.wanted(work, self.running))
        times = _times(work)
        if can_list:
            listing = reconciling.listing_call(work)
            if reconciling.listing_time(work) > work.now:
                times.append(reconciling.listing_time(work))
            elif listing.ticket not in self.running:
                self.wanted.append(listing)
        self.due = min((time for time in times if time > work.now), default=None)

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
        creating = (n.status is NodeStatus.CREATING for n in self.work.draft.nodes.values())
        return bool(self.running or self.wanted) or any(creating)


def _times(work: Work) -> list[float]:
    """Every moment at which the record alone calls for another step."""
    draft = work.draft
    times = [node.not_before for node in draft.nodes.values() if node.not_before]
    times += [action.plan.deadline for action in draft.actions.values() if action.plan]
    if (regrow := deciding.regrow_time(work)) is not None:
        times.append(regrow)
    return times
