"""The loop that works on every cluster that this worker has leased.

It runs on one thread and waits for nothing but Redis. Each round reads the clusters that need
it, steps them, commits them together, and only then starts the calls that they asked for.
"""

import queue
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import structlog
from msgspec.structs import replace

from autoscaler.config.settings import Settings
from autoscaler.drivers.load import Backend
from autoscaler.engine import nodes
from autoscaler.engine.calling import Caller, Place, Spawn, in_thread
from autoscaler.engine.turn import Turn
from autoscaler.engine.work import Call, Result, Work, host_cache
from autoscaler.model.actions import Action
from autoscaler.model.errors import Unavailable
from autoscaler.store.clusters import DUE_BATCH, Commit, Committed
from autoscaler.store.store import Store

log = structlog.get_logger()

# How often the due set is read, and a refused permit is asked for again.
POLL_SECONDS = 0.2
# How long past its deadline a call may take to say so itself.
_CALL_GRACE = 2.0


class Engine:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        backends: Mapping[str, Backend],
        place: Place,
        on_finished: Callable[[Action], None],
        spawn: Spawn = in_thread,
        on_result: Callable[[Result, float], None] = lambda _result, _now: None,
    ) -> None:
        self._on_result = on_result
        self._store, self._settings, self._on_finished = store, settings, on_finished
        self._events: queue.SimpleQueue[Sequence[str | Result]] = queue.SimpleQueue()
        self._caller = Caller(store, settings.namespace, backends, place, self._events.put, spawn)
        self._inventory = host_cache(store)
        self._turns: dict[str, Turn] = {}
        self._poll_at = 0.0
        self._stop_by: float | None = None

    def wake(self, clusters: Iterable[str]) -> None:
        """Asks, from any thread, for these clusters to be looked at now."""
        self._events.put(list(clusters))

    def wind_down(self, seconds: float) -> None:
        """Starts nothing more. A cluster is handed over when its calls end, or after `seconds`."""
        self._stop_by = time.monotonic() + seconds
        self.wake(self._turns)

    @property
    def idle(self) -> bool:
        return not self._turns

    def run_round(self, wait: float = POLL_SECONDS) -> None:
        """Raises `Unavailable` if Redis does. Call it again then: nothing is lost."""
        try:
            self._collect(wait)
            self._read()
            stepped = {name for name in list(self._turns) if self._step(name)}
            starting = self._begin_calls()
            self._commit(stepped | starting.keys(), starting)
        except Unavailable:
            for turn in self._turns.values():
                turn.forget_draft()
            raise

    def _collect(self, wait: float) -> None:
        """Takes in all that has happened, waiting only if there is nothing to do."""
        soonest = min((turn.wake_at for turn in self._turns.values()), default=float("inf"))
        wait = min(wait, soonest - self._store.now(), self._poll_at - time.monotonic())
        try:
            batches = [self._events.get(timeout=max(wait, 0))]
        except queue.Empty:
            batches = []
        batches += [self._events.get() for _ in range(self._events.qsize())]
        for batch in batches:
            for event in batch:
                self._note(event)
        if time.monotonic() >= self._poll_at:
            self._poll()

    def _poll(self) -> None:
        due = self._store.clusters.due()
        for name in due:
            self._note(name)
        # While there is more overdue than one read gives, come straight back.
        self._poll_at = time.monotonic() + (0 if len(due) >= DUE_BATCH else POLL_SECONDS)
        late = self._store.now() - _CALL_GRACE
        for turn in self._turns.values():
            for call in [call for call in turn.running.values() if call.deadline < late]:
                self._note(Result(call, error="it did not end by its deadline", uncertain=True))

    def _note(self, event: str | Result) -> None:
        if isinstance(event, str):
            if event in self._turns or self._stop_by is None:
                self._turns.setdefault(event, Turn()).wake_at = 0
            return
        call = event.call
        turn = self._turns.get(call.cluster)
        if turn and turn.running.get(call.ticket) is call:
            del turn.running[call.ticket]
            turn.results.append(event)
            turn.wake_at = 0
            _log_result(event)
            self._on_result(event, self._store.now())

    def _read(self) -> None:
        tokens = {name: turn.token for name, turn in self._turns.items() if turn.work is None}
        drafts = self._store.clusters.lease(tokens)
        for name in tokens:
            draft = drafts.get(name)
            if isinstance(draft, Exception):
                log.error("the stored cluster cannot be read", cluster=name, error=str(draft))
            if draft is None or isinstance(draft, Exception):
                del self._turns[name]
            else:
                self._turns[name].resume(Work(draft, 0, self._settings, self._inventory))

    def _step(self, name: str) -> bool:
        turn, now = self._turns[name], self._store.now()
        work = turn.work
        assert work
        if turn.wake_at > now:
            return False
        work.now = now
        can_list = self._caller.can_list(work.draft.cluster.profile.driver)
        try:
            turn.step(work, self._store.clusters.tombstones, can_list=can_list)
        except Unavailable:
            raise
        except Exception:
            # Its lease runs out, and then it is tried again. Other clusters are not held up.
            log.exception("a step failed", cluster=name)
            del self._turns[name]
            return False
        return True

    def _begin_calls(self) -> dict[str, list[Call]]:
        now, turns = self._store.now(), self._turns
        # A cluster with few calls out goes first, so that a large action starves no small one.
        ranked = [
            (len(turn.running) + position, call)
            for turn in turns.values()
            for position, call in enumerate(turn.wanted)
            if self._stop_by is None and turn.may_start(call, now)
        ]
        wanted = [call for _, call in sorted(ranked, key=lambda each: each[0])]
        running = {ticket for turn in turns.values() for ticket in turn.running}
        starting: dict[str, list[Call]] = {}
        for call in self._caller.permit(wanted, running):
            work = turns[call.cluster].work
            assert work
            call = replace(call, started=now, deadline=now + self._caller.timeout(call))
            nodes.begin(work, call)
            starting.setdefault(call.cluster, []).append(call)
        return starting

    def _commit(self, names: Iterable[str], starting: Mapping[str, list[Call]]) -> None:
        commits = {}
        for name in names:
            turn = self._turns[name]
            assert turn.work
            stop_by = self._stop_by
            leaves = stop_by is not None and (not turn.running or time.monotonic() > stop_by)
            commits[name] = Commit(turn.work.draft, turn.token, not turn.busy, turn.due, leaves)
        finished = {name: commit.draft.finished for name, commit in commits.items()}
        waited = {name for name, commit in commits.items() if commit.draft.claims_wait}
        outcomes = self._store.clusters.commit(list(commits.values()))

        calls: list[Call] = []
        now = self._store.now()
        for (name, commit), outcome in zip(commits.items(), outcomes, strict=True):
            turn = self._turns[name]
            if outcome is Committed.STALE:
                turn.forget_draft()
                continue
            if outcome is Committed.LOST:
                log.warning("another worker has taken over", cluster=name)
            else:
                for action in finished[name]:
                    self._on_finished(action)
            if outcome is not Committed.KEPT:
                del self._turns[name]
                continue
            turn.results = []
            turn.running.update((call.ticket, call) for call in starting.get(name, ()))
            turn.wanted = [call for call in turn.wanted if call.ticket not in turn.running]
            calls += starting.get(name, ())
            turn.wake_at = turn.next_beat(now)
            if commit.draft.arrivals or (name in waited and not commit.draft.claims_wait):
                turn.wake_at = 0
            elif commit.draft.claims_wait or self._stop_by is not None:
                turn.wake_at = min(turn.wake_at, now + POLL_SECONDS)
        inventories = {name: commit.draft.inventory for name, commit in commits.items()}
        self._caller.start(calls, lambda c: self._inventory(inventories[c.cluster]).values())


def _log_result(result: Result) -> None:
    call, node = result.call, result.call.node
    if node is None and result.error is None:
        return
    where = (
        {"action": node.action, "node": node.name, "host": node.host and node.host[0]}
        if node
        else {}
    )
    if result.error is None:
        log.info(f"{call.verb} done", cluster=call.cluster, **where)
    else:
        log.warning(f"{call.verb} failed", cluster=call.cluster, error=result.error, **where)
