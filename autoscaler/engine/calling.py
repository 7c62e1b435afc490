"""Making the engine's calls, each on a thread of its own, within the limits on calls at once."""

import functools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence

import structlog

from autoscaler.drivers.base import Driver, DriverError, Scope
from autoscaler.engine.work import Call, Result, Verb
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.fleet import Host
from autoscaler.model.nodes import Machine
from autoscaler.model.placement import Answer, Ask
from autoscaler.model.values import shorten
from autoscaler.store.store import Store

log = structlog.get_logger()

Place = Callable[[Sequence[Ask]], list[Answer]]
Spawn = Callable[[Callable[[], None]], None]

# Asks that arrive while this many placement calls are out share the next one.
_PLACEMENTS_AT_ONCE = 3
_ASKS_IN_ONE_CALL = 100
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
        drivers: Mapping[str, Driver],
        place: Place,
        deliver: Callable[[list[Result]], None],
        spawn: Spawn = in_thread,
    ) -> None:
        self._store, self._namespace, self._drivers = store, namespace, drivers
        self._place, self._deliver, self._spawn = place, deliver, spawn
        # One entry for each placement call that is out. Appending and popping are atomic.
        self._placements: list[object] = []
        # The permits that this worker holds, by driver.
        self._held: dict[str, set[str]] = {name: set() for name in drivers}

    def can_list(self, driver: str) -> bool:
        return driver not in self._drivers or type(self._drivers[driver]).list is not Driver.list

    def timeout(self, call: Call) -> float:
        driver = self._drivers.get(call.driver or "")
        return driver.timeout if driver else _PLACEMENT_TIMEOUT

    def permit(self, wanted: Sequence[Call], running: set[str]) -> list[Call]:
        """Which calls may start, of those wanted. It returns the permits of finished ones."""
        refused: set[str] = set()
        for name, driver in self._drivers.items():
            if not driver.concurrency:
                continue
            tickets = [call.ticket for call in wanted if call.driver == name]
            returned = self._held[name] - running
            if tickets or returned:
                granted = self._store.clusters.permits(
                    name, driver.concurrency, driver.timeout, tickets, list(returned)
                )
                self._held[name] = (self._held[name] - returned) | granted
                refused |= set(tickets) - granted
        asks = [call.ticket for call in wanted if call.verb is Verb.PLACE]
        room = _ASKS_IN_ONE_CALL if len(self._placements) < _PLACEMENTS_AT_ONCE else 0
        refused.update(asks[room:])
        return [call for call in wanted if call.ticket not in refused]

    def start(self, calls: Sequence[Call], hosts: Callable[[Call], Collection[Host]]) -> None:
        if asks := [call for call in calls if call.verb is Verb.PLACE]:
            self._placements.append(asks)
            self._spawn(lambda: self._ask(asks))
        for call in calls:
            if call.verb is not Verb.PLACE:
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
        self._deliver([self._result(call, hosts)])

    def _result(self, call: Call, hosts: Callable[[Call], Collection[Host]]) -> Result:
        try:
            driver = self._drivers.get(call.driver or "")
            if driver is None:
                raise DriverError(f"this worker's configuration has no [driver:{call.driver}]")
            # A worker that was frozen must not start what its successor has written off.
            timeout = call.deadline - self._store.now()
            if timeout <= 0:
                raise DriverError("its deadline passed before it could start")
            if call.verb is Verb.LIST:
                scope = Scope(self._namespace, call.cluster, hosts(call))
                return Result(call, driver.list(scope, timeout))
            act = driver.create if call.verb is Verb.CREATE else driver.delete
            address = act(self._machine(call), timeout)
            return Result(call, address if isinstance(address, str) else None)
        except Exception as error:
            return _failure(call, error)

    def _machine(self, call: Call) -> Machine:
        node = call.node
        assert node
        claim = node.claim
        return Machine(
            self._namespace,
            call.cluster,
            node.id,
            node.name,
            claim.host if claim else None,
            claim.nodename if claim else None,
            claim.connection if claim else None,
            claim.resources if claim else {},
            node.options,
        )


def _failure(call: Call, error: Exception) -> Result:
    expected = isinstance(error, AutoscalerError)
    if not expected:
        log.error("a call raised", cluster=call.cluster, verb=call.verb.value, exc_info=error)
    text = str(error) if expected else f"{type(error).__name__}: {error}"
    text = shorten(text.encode(errors="replace").decode(), 1000)
    return Result(call, error=text, uncertain=not expected)
