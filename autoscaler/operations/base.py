"""Defines commands and queries, and the one way to run them: `Context.run`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, TypeVar

from autoscaler.config.settings import Settings
from autoscaler.engine import clock_jumps
from autoscaler.engine.context import StepContext
from autoscaler.engine.lookups import StoreLookups
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.values import Value
from autoscaler.operations.access import Caller, Role
from autoscaler.store.record import ClusterRecord
from autoscaler.store.store import Store
from autoscaler.transport import publisher_for
from autoscaler.transport.base import AlarmPublisher

R = TypeVar("R")
# A result that can be printed or served as JSON.
Row = dict[str, Any]


class Forbidden(AutoscalerError):
    """The caller's role does not allow an operation."""


class Operation(Value, Generic[R], frozen=True):
    """Holds the arguments of something that a caller can ask for. It returns an `R`."""

    role: ClassVar[Role]

    def execute(self, context: "Context") -> R:
        """Does the work. Only `Context.run` calls it."""
        raise NotImplementedError


class Query(Operation[R], frozen=True):
    """An operation that changes nothing."""

    role: ClassVar[Role] = Role.VIEWER


class Command(Operation[R], frozen=True):
    """An operation that changes the stored state or a machine."""

    role: ClassVar[Role] = Role.ADMIN


class ClusterCommand(Command[R], frozen=True):
    """A command that changes one cluster's record in one commit, with no need of a worker."""

    role = Role.OPERATOR
    cluster: str

    def execute(self, context: "Context") -> R:
        context.cluster_names(self.cluster)
        return context.edit(self.cluster, self.change)

    def change(self, ctx: StepContext) -> R:
        raise NotImplementedError


class Context:
    """Runs operations on one deployment for one caller. Threads may share one."""

    def __init__(
        self,
        settings: Settings,
        caller: Caller,
        warn: Callable[[str], object],
        store: Store | None = None,
    ) -> None:
        self.settings, self.caller, self.warn = settings, caller, warn
        self.store = store or Store(settings)
        # Is told each new state of an operation that waits.
        self.progress: Callable[[str], None] = lambda _: None
        self._lookups = StoreLookups(self.store)

    def run(self, operation: Operation[R]) -> R:
        if not self.caller.may(operation.role):
            raise Forbidden(f"{type(operation).__name__} needs the role {operation.role}")
        return operation.execute(self)

    def publisher(self) -> AbstractContextManager[AlarmPublisher]:
        return publisher_for(self.settings, self.store)

    def cluster_names(self, only: str | None = None) -> list[str]:
        """Returns all clusters' names, or checks one. An emptied Redis raises `Unavailable`."""
        names = self.store.clusters.names()
        if only is not None and only not in names:
            raise BadInput(f"there is no cluster {only!r}; `autoscaler status` lists them")
        return names if only is None else [only]

    def inspect(self, record: ClusterRecord) -> StepContext:
        """Returns a cluster as the engine's rules take it. Changes to it are not stored."""
        ctx = StepContext(record, self.store.now(), self.settings, self._lookups, self.caller.actor)
        clock_jumps.correct(ctx)
        return ctx

    def edit(self, cluster: str, change: Callable[[StepContext], R]) -> R:
        """Changes a cluster without its lease, and again if a worker has changed it meanwhile."""
        return self.store.clusters.edit(cluster, lambda record: change(self.inspect(record)))
