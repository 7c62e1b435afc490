"""Making the engine's calls, each on a thread of its own, within the limits on calls at once."""

import functools
import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence

import structlog

from autoscaler.drivers.base import Driver, DriverError, Scope, Uncertain
from autoscaler.drivers.hook import Hook
from autoscaler.drivers.load import Backend
from autoscaler.drivers.noop import NoopDriver
from autoscaler.drivers.source import Source
from autoscaler.engine.work import Call, Result
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.fleet import Host
from autoscaler.model.nodes import Created, Verb
from autoscaler.model.placement import Answer, Ask
from autoscaler.model.values import shorten
from autoscaler.store.store import Store

log = structlog.get_logger()

Place = Callable[[Sequence[Ask]], list[Answer]]
Spawn = Callable[[Callable[[], None]], None]

# Asks that arrive while this many placement calls are out share the next one.
_PLACEMENTS_AT_ONCE = 3
# One call must be answered well within the RPC's timeout. An ask costs as much as some nodes.
_NODES_IN_ONE_CALL = 1000
_COST_OF_AN_ASK = 10
_PLACEMENT_TIMEOUT = 30


def in_thread(job: Callable[[], None]) -> None:
    # A daemon, so that a call which hangs cannot keep the worker from stopping.
    threading.Thread(target=job, daemon=True).start()


class Caller:
    """Only the engine's thread uses it. Results come back through `deliver`, from any thread."""

    def __init__(
        self,
        store: Store,
        namespace: str,
        backends: Mapping[str, Backend],
        place: Place,
        deliver: Callable[[list[Result]], None],
        spawn: Spawn = in_thread,
    ) -> None:
        self._store, self._namespace, self._backends = store, namespace, backends
        self._place, self._deliver, self._spawn = place, deliver, spawn
        # One entry for each placement call that is out. Appending and popping are atomic.
        self._placements: list[object] = []
        # The permits that this worker holds, by back end.
        self._held: dict[str, set[str]] = {name: set() for name in backends}

    def can_list(self, name: str) -> bool:
        driver = self._backends.get(name)
        return not isinstance(driver, Driver) or type(driver).list is not Driver.list

    def timeout(self, call: Call) -> float:
        backend = self._backends.get(call.backend or "")
        return min(backend.timeout if backend else _PLACEMENT_TIMEOUT, call.limit or math.inf)

    def permit(self, wanted: Sequence[Call], running: set[str]) -> list[Call]:
        """Which calls may start, of those wanted. It returns the permits of finished ones."""
        refused: set[str] = set()
        for name, backend in self._backends.items():
            if not backend.concurrency:
                continue
            tickets = [call.ticket for call in wanted if call.backend == name]
            returned = self._held[name] - running
            if tickets or returned:
                granted = self._store.clusters.permits(
                    name, backend.concurrency, backend.timeout, tickets, list(returned)
                )
                self._held[name] = (self._held[name] - returned) | granted
                refused |= set(tickets) - granted
        room = _NODES_IN_ONE_CALL if len(self._placements) < _PLACEMENTS_AT_ONCE else 0
        for call in wanted:
            if call.ask:
                if room <= 0:
                    refused.add(call.ticket)
                room -= len(call.ask.nodes) + _COST_OF_AN_ASK
        return [call for call in wanted if call.ticket not in refused]

    def start(self, calls: Sequence[Call], hosts: Callable[[Call], Collection[Host]]) -> None:
        if asks := [call for call in calls if call.verb is Verb.PLACE]:
            self._placements.append(asks)
            self._spawn(lambda: self._ask(asks))
        for call in calls:
            if isinstance(self._backends.get(call.backend or ""), NoopDriver):
                self._drive(call, hosts)
            elif call.verb is not Verb.PLACE:
                self._spawn(functools.partial(self._drive, call, hosts))

    def _ask(self, calls: list[Call]) -> None:
        try:
            answers = self._place([call.ask for call in calls if call.ask])
            results = [Result(call, answer) for call, answer in zip(calls, answers, strict=True)]
        except Exception as error:
            results = [_failure(call, error) for call in calls]
        self._placements.pop()
        self._deliver(results)

    def _drive(self, call: Call, hosts: Callable[[Call], Collection[Host]]) -> None:
        try:
            result = Result(call, self._make(call, hosts))
        except Exception as error:
            result = _failure(call, error)
        self._deliver([result])

    def _make(self, call: Call, hosts: Callable[[Call], Collection[Host]]) -> object:
        name = call.backend or ""
        if (backend := self._backends.get(name)) is None:
            section = name if ":" in name else f"driver:{name}"
            raise DriverError(f"this worker's configuration has no [{section}]")
        # A worker that was frozen must not start what its successor has written off.
        if (timeout := call.deadline - self._store.now()) <= 0:
            raise DriverError("its deadline passed before it could start")
        if isinstance(backend, Source):
            assert call.query
            return backend.query(call.query.query, timeout)
        if isinstance(backend, Driver) and call.verb is Verb.LIST:
            refs = {id_: node.ref for id_, node in call.expected.items() if node.ref}
            return backend.list(Scope(self._namespace, call.cluster, hosts(call), refs), timeout)

        assert call.node
        machine = call.node.machine(self._namespace, call.cluster)
        if isinstance(backend, Hook):
            backend.call(machine, call.node.address, str(call.node.steps[0].event), timeout)
        elif call.verb is Verb.DELETE:
            backend.delete(machine, timeout)
        else:
            made = backend.create(machine, timeout)
            return made if isinstance(made, Created) else Created(str(made) if made else None)
        return None


def _failure(call: Call, error: Exception) -> Result:
    expected = isinstance(error, AutoscalerError)
    if not expected:
        log.error("a call raised", cluster=call.cluster, verb=call.verb.value, exc_info=error)
    text = str(error) if expected else f"{type(error).__name__}: {error}"
    text = shorten(text.encode(errors="replace").decode(), 1000)
    return Result(call, error=text, uncertain=not expected or isinstance(error, Uncertain))
