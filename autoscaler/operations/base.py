"""Defines commands and queries, and the one way to run them: `Context.run`."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar

from msgspec.structs import replace

from autoscaler.config.settings import Settings
from autoscaler.engine import clock_jumps, listings, rollouts
from autoscaler.engine.context import StepContext
from autoscaler.engine.lookups import StoreLookups
from autoscaler.fleet.convert import convert
from autoscaler.model.access import (
    ROLES_WITH,
    AuditDetail,
    AuditEntry,
    AuditResult,
    Caller,
    Right,
    Role,
)
from autoscaler.model.errors import BadInput, Forbidden, Invalid, NotFound, Unavailable
from autoscaler.model.requests import HistoryNote
from autoscaler.model.values import Value, new_id, storable
from autoscaler.store.record import ClusterRecord
from autoscaler.store.store import Store
from autoscaler.transport import publisher_for
from autoscaler.transport.base import AlarmPublisher

R = TypeVar("R")
# A result that can be printed or served as JSON.
Row = dict[str, Any]


class DriverUse(Enum):
    """Says what an operation needs of the drivers, and so whether the API can run it itself."""

    NONE = auto()
    # It reads their sections of the configuration.
    CHECKS = auto()
    # It calls a back end, with its credentials.
    CALLS = auto()


class Operation(Value, Generic[R], frozen=True):
    """Holds the arguments of something that a caller can ask for. Its result is plain JSON data."""

    # As the command line and the audit log call it.
    command: ClassVar[str] = "unknown"
    # Until a class names one, nobody may run it.
    right: ClassVar[Right | None] = None
    drivers: ClassVar[DriverUse] = DriverUse.NONE
    # It may compute for seconds, so the API runs only one such at a time.
    cpu_bound: ClassVar[bool] = False

    @classmethod
    def of(cls, arguments: Mapping[str, object], **ready: object) -> Self:
        """Builds it from arguments as people type them and from `ready` ones, or raises."""
        try:
            return convert({**arguments, **ready}, cls)
        except Invalid as error:
            where = storable(".".join(map(str, error.path)), 80)
            raise BadInput(f"{where}: {error}" if where else str(error)) from None

    def why_worker_needed(self, context: "Context") -> str | None:
        """Returns why a process without the drivers' sections cannot run it, if that is so."""
        return "only a worker calls the drivers" if self.drivers is DriverUse.CALLS else None

    def execute(self, context: "Context") -> R:
        """Does the work. `Context.run` has checked the caller's right."""
        raise NotImplementedError


class Query(Operation[R], frozen=True):
    """An operation that changes nothing."""


class Command(Operation[R], frozen=True):
    """An operation that may change something, and tells `Context.note_change` what it has."""


class ClusterCommand(Command[R], frozen=True):
    """A command that changes one cluster's record in one commit, with no need of a worker."""

    right = Right.OPERATE
    cluster: str

    def execute(self, context: "Context") -> R:
        return context.edit(self.cluster, self.change)

    def change(self, ctx: StepContext) -> R:
        raise NotImplementedError


class Context:
    """Runs operations on one deployment for one caller. Threads may share one.

    It is the one place where access is checked: rights in `require`, and projects in
    `cluster_names`, which is the only way for an operation to learn of a cluster.
    """

    def __init__(
        self,
        settings: Settings,
        caller: Caller,
        warn: Callable[[str], object],
        store: Store | None = None,
    ) -> None:
        self.settings, self.caller, self.warn = settings, caller, warn
        self.store = store or Store(settings)
        self._lookups = StoreLookups(self.store)
        # These belong to one run, which has a copy of the context to itself.
        self._command = ""
        self._named: Mapping[str, object] = {}
        self._details: list[AuditDetail] = []
        self._failures: list[AuditDetail] = []

    def for_caller(self, caller: Caller, warn: Callable[[str], object]) -> Self:
        """Returns a context that shares this one's connections and caches."""
        other = copy.copy(self)
        other.caller, other.warn = caller, warn
        return other

    def run(
        self, operation: Operation[R], execute: Callable[[Operation[R], Self], R] | None = None
    ) -> R:
        """Checks the caller's right, runs an operation, and audits what it has changed."""
        named = {name: getattr(operation, name) for name in operation.__struct_fields__}
        run = self.admit(type(operation), named)
        outcome = AuditResult.FAILED
        try:
            result = execute(operation, run) if execute else operation.execute(run)
            outcome = AuditResult.FAILED if run._failures else AuditResult.OK
            return result
        finally:
            # Failures first, since a listing shows only the start of a long entry.
            if details := run._failures + run._details:
                run._audit(outcome, details)

    def admit(self, kind: type[Operation[Any]], arguments: Mapping[str, object]) -> Self:
        """Returns the context for one run, or refuses. The arguments need not be complete."""
        run = copy.copy(self)
        run._command, run._named, run._details, run._failures = kind.command, arguments, [], []
        run.require(kind.right)
        return run

    def require(self, right: Right | None, what: str = "") -> None:
        if self.caller.may(right):
            return
        what = what or f"`{self._command}`"
        if right is None or self.caller.role is None:
            self.refuse(f"{self.caller.actor} does not open this route; `tokens create` makes one")
        if right is Right.REPORT:
            self.refuse(f"{what} needs a node's own token")
        scope = " with no project" if right is Right.ADMINISTER else ""
        *others, last = ROLES_WITH[right]
        roles = f"{', '.join(others)} or {last}" if others else last
        self.refuse(f"{what} needs the role {roles}{scope}")

    def refuse(self, why: str, error: Exception | None = None, cluster: str = "") -> NoReturn:
        """Audits a refusal for lack of rights, and raises it, or else the error that hides it."""
        name = storable(cluster or str(self._named.get("cluster") or ""), 255)
        self._audit(AuditResult.REFUSED, [AuditDetail(storable(why), name or None)])
        raise error or Forbidden(why)

    def note_change(
        self, text: str, cluster: str | None = None, project: str | None = None
    ) -> None:
        """Adds to this run's audit entry. `project` is needed unless a stored cluster tells it."""
        self._details.append(AuditDetail(storable(text), cluster, project))

    def note_failure(self, text: str, cluster: str) -> None:
        """Audits a change that failed but may have taken effect, and the run as failed."""
        self._failures.append(AuditDetail(storable(text), cluster))

    def _audit(self, outcome: AuditResult, details: Sequence[AuditDetail]) -> None:
        target = next(filter(None, map(self._named.get, ("cluster", "host", "name"))), "")
        actor, now = self.caller.actor, time.time()
        target = storable(str(target), 255)
        self.record(AuditEntry(new_id(), now, actor, self._command, target, outcome, (*details,)))

    def record(self, entry: AuditEntry) -> None:
        """Stores an audit entry for a worker to log. A service logs its own."""
        try:
            self.store_entry(entry, logged=False)
        except Unavailable as error:
            self.warn(f"the audit log lacks this command: {error}")

    def store_entry(self, entry: AuditEntry, *, logged: bool) -> None:
        projects, caller = self.store.inbox.projects(), self.caller

        def with_project(detail: AuditDetail) -> AuditDetail:
            project = detail.project or projects.get(detail.cluster or "")
            # A refusal to show a cluster must not tell the caller's project that it exists.
            return replace(detail, project=project if caller.sees(project) else None)

        entry = replace(entry, details=tuple(map(with_project, entry.details)))
        minor = entry.result is AuditResult.REFUSED or caller.role is Role.SENDER
        self.store.audit.add(entry, caller.project, minor=minor, logged=logged)

    def publisher(self) -> AbstractContextManager[AlarmPublisher]:
        return publisher_for(self.settings, self.store)

    def cluster_names(self, only: str | None = None) -> list[str]:
        """Returns the clusters that the caller may see, or checks one.

        An emptied Redis raises `Unavailable`.
        """
        names = every = self.store.clusters.names()
        if self.caller.project is not None:
            projects = self.store.inbox.projects()
            names = [name for name in every if self.caller.sees(projects.get(name))]
        if only is None or only in names:
            return names if only is None else [only]
        error = NotFound(f"there is no cluster {only!r}; `autoscaler status` lists them")
        if only in every:
            self.refuse("the cluster belongs to another project", error, only)
        raise error

    def require_fleet(self) -> None:
        """Raises `Unavailable` if no fleet is stored, which must not pass for an empty one."""
        self.store.clusters.names()

    def require_cluster(self, name: str) -> None:
        """Raises `NotFound` unless the cluster exists and the caller may see it."""
        self.cluster_names(name)

    def read(self, cluster: str) -> ClusterRecord:
        self.require_cluster(cluster)
        return self.store.clusters.read(cluster)

    def inspect(self, record: ClusterRecord) -> StepContext:
        """Returns a cluster as the engine's rules take it. Changes to it are not stored."""
        now, caller = self.store.now(), self.caller
        ctx = StepContext(
            record, now, self.settings, self._lookups, caller.actor, caller.project is None
        )
        clock_jumps.correct(ctx)
        rollouts.follow_fleet(ctx)
        return ctx

    def edit(self, cluster: str, change: Callable[[StepContext], R]) -> R:
        """Changes a cluster without its lease, and again if a worker has changed it meanwhile.

        What it notes in the cluster's history is audited.
        """

        def attempt(record: ClusterRecord) -> tuple[R, list[str]]:
            result = change(ctx := self.inspect(record))
            listings.note_changes(ctx)
            return result, [a.reason for a in record.finished if isinstance(a.request, HistoryNote)]

        self.require_cluster(cluster)
        result, notes = self.store.clusters.edit(cluster, attempt)
        for note in notes:
            self.note_change(note, cluster)
        return result
