"""Adopts, forgets and protects nodes. The driver is told first, so that no stored mark is false."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Annotated, ClassVar, TypeVar

from msgspec import Meta, field

from autoscaler.drivers import validation
from autoscaler.drivers.base import Driver, DriverError, Scope, Unsupported
from autoscaler.drivers.load import load_drivers
from autoscaler.drivers.machine_values import MachineValues
from autoscaler.engine import adoption, pause, victims
from autoscaler.engine.context import StepContext
from autoscaler.model.access import Right
from autoscaler.model.actions import Code, Failure
from autoscaler.model.alarms import Event
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.lifecycle import Goal
from autoscaler.model.nodes import Listed, Machine, Node, NodeStatus
from autoscaler.model.values import describe_error, plural, some
from autoscaler.operations.base import Command, Context, DriverUse, Row
from autoscaler.operations.nodes import node_row
from autoscaler.store.record import TOMBSTONE_SECONDS

R = TypeVar("R")

_CALLS_AT_ONCE = 16
_NAMES_AUDITED = 20


class AdoptMachines(Command[list[Row]], frozen=True):
    """Makes running machines a cluster's nodes. Each row is a node, with a `mark_error`."""

    command, right, drivers = "adopt", Right.ADMINISTER, DriverUse.CALLS
    cluster: str
    names: tuple[str, ...] = field(default=(), name="machines")
    # Each is a KEY=VALUE that a machine's metadata must hold.
    match: tuple[Annotated[str, Meta(pattern="^[^=]+=", description="KEY=VALUE")], ...] = ()
    dry_run: bool = False

    def execute(self, context: Context) -> list[Row]:
        machines = _Machines(context, self.cluster)
        if not self.names and not self.match:
            raise BadInput("name the machines to adopt, or give --match KEY=VALUE")
        preview, driver = machines.preview, machines.require_driver()
        # Passed over, so that a command which failed midway can be repeated.
        known = {each for node in preview.record.members for each in (node.id, node.name)}
        pairs = [each.partition("=") for each in self.match]
        free = machines.free(wanted=set(self.names) - known)
        free = [m for m in free if all(m.metadata.get(k) == v for k, _, v in pairs)]
        chosen = _choose(free, self.names, known)
        _prepare_adoption(preview, chosen.values())
        _adopt(preview, chosen.values())
        nodes = [preview.record.nodes[id_] for id_ in chosen]
        if (size := len(preview.record.members)) > (high := preview.bounds().high):
            context.warn(f"{self.cluster} would have {size} nodes, and its maximum is {high}")
        strange = {n.host[0] for n in nodes if n.host and n.host not in preview.inventory.hosts}
        if strange and preview.record.profile.placement == "filters":
            context.warn(f"the fleet lacks these hosts: {', '.join(sorted(strange))}")
        if self.dry_run:
            return [machines.row(node, None) for node in nodes]

        def mark(machine: Machine) -> None:
            driver.mark(machine, chosen[machine.id].protected, driver.timeout)

        def record(node: Node) -> Row:
            row, on_record = machines.record(node, partial(_adopt_one, machine=chosen[node.id]))
            if on_record:
                context.note_change(f"adopted {node.name}, which was on record", self.cluster)
            return row | {"mark_error": None}

        context.edit(self.cluster, partial(_prepare_adoption, machines=chosen.values()))
        with machines.call_each(nodes, mark) as results:
            return [machines.row(node, error) if error else record(node) for node, error in results]


class ForgetNodes(Command[list[Row]], frozen=True):
    """Drops nodes and deletes nothing. One that cannot be unmarked is forgotten all the same."""

    command, right, drivers = "forget", Right.CONFIGURE, DriverUse.CALLS
    cluster: str
    names: tuple[str, ...] = field(default=(), name="nodes")
    # For each mark's removal.
    timeout: Annotated[float, Meta(gt=0, le=10**9)] = 10
    every: bool = field(default=False, name="all")

    def execute(self, context: Context) -> list[Row]:
        if self.names and self.every:
            raise BadInput("name the nodes or give `all`, not both")
        machines = _Machines(context, self.cluster)
        if context.caller.project in context.store.fleets.sharing().quotas:
            # The machines would run on, and the quota would no longer count them.
            context.refuse("as the project has a quota, `forget` needs an admin with no project")
        preview = machines.preview
        if self.every and (waiting := next(iter(preview.record.nodes.waiting.values()), None)):
            raise AutoscalerError(
                f"{self.cluster} has nodes that wait for room, and would then create them; "
                f"first pause it, and cancel the action {waiting.action} if that goes on"
            )
        names = preview.record.nodes if self.every else self.names
        found = [_find_node(preview, name) for name in names]
        nodes = {node.id: node for node in found}
        for id_ in nodes:
            drop_node(preview, id_, unmarked=True)
        view = preview.view()
        if nodes and view.size < view.bounds.low and not pause.paused(preview, 1):
            regrows = f"{self.cluster} will create nodes to reach its minimum of {view.bounds.low}"
            if self.every:
                raise BadInput(f"{regrows}; first run `autoscaler pause {self.cluster}`")
            context.warn(regrows)

        def unmark(machine: Machine) -> None:
            driver = machines.require_driver()
            driver.unmark(machine, min(driver.timeout, self.timeout))

        def record(node: Node, error: DriverError | None = None) -> Row:
            machines.record(node, partial(drop_node, name=node.id, unmarked=error is None))
            return machines.row(node, error)

        # A driver unmarks by id, which for a stray would unmark the node that it is a copy of.
        strays = [record(node) for node in nodes.values() if node.copy_of]
        marked = [node for node in nodes.values() if not node.copy_of]
        with machines.call_each(marked, unmark) as results:
            return strays + [record(node, error) for node, error in results]


class ProtectNode(Command[Row], frozen=True):
    """Keeps a node from being removed or replaced."""

    command, right, drivers = "protect", Right.OPERATE, DriverUse.CALLS
    protected: ClassVar[bool] = True
    cluster: str
    node: str

    def execute(self, context: Context) -> Row:
        machines = _Machines(context, self.cluster)
        node = set_protection(machines.preview, self.node, self.protected)
        if not self.protected:
            machines.require_driver()

        def mark(machine: Machine) -> None:
            driver = machines.require_driver()
            driver.mark(machine, self.protected, driver.timeout)

        with machines.call_each([node], mark) as ((_, error),):
            if error and not self.protected and not isinstance(error, Unsupported):
                # The next listing would bring the protection back.
                raise AutoscalerError(
                    f"{node.name} is unchanged, but its machine may have lost its protection: "
                    f"{error}; repeat this, or run `protect`"
                )
            machines.record(node, partial(set_protection, name=node.id, protected=self.protected))
        return machines.row(node, error) | {"protected": self.protected}


class UnprotectNode(ProtectNode, frozen=True):
    """Lets a protected node be removed again."""

    command, protected = "unprotect", False


class _Machines:
    """Calls a cluster's driver for one command."""

    def __init__(self, context: Context, cluster: str) -> None:
        self._name, self._namespace, self._context = cluster, context.settings.namespace, context
        # Never saved, so a change can be tried on it before any machine is touched.
        self.preview = context.inspect(context.read(cluster))
        self._cluster = self.preview.record.cluster
        self._drivers = load_drivers(context.settings)
        # The names, by id, of the nodes whose marks may differ from what is stored.
        self._unrecorded: dict[str, str] = {}

    def require_driver(self) -> Driver:
        if (name := self._cluster.profile.driver) not in self._drivers:
            raise DriverError(f"this configuration has no [driver:{name}]")
        return self._drivers[name]

    def free(self, wanted: set[str]) -> list[Listed]:
        """Returns the machines of no cluster, and those with this one's mark but no record."""
        driver, record = self.require_driver(), self.preview.record
        scope = Scope(self._namespace, self._name, list(self.preview.inventory.hosts.values()))
        found = validation.listing(driver.find(scope, driver.timeout))
        if found.unreachable:
            hosts = ", ".join(sorted(found.unreachable))
            self._context.warn(f"these hosts could not be asked: {hosts}")
        # An `adopt` that was cut short may have marked a machine and not recorded it.
        missing = wanted - {each for m in found.machines for each in (m.id, m.name)}
        doubts = missing or record.state.let_go or record.state.listing.foreign
        marked = driver.list(scope, driver.timeout) if doubts else None
        unadopted = (
            (m for m in validation.listing(marked).machines if m.id not in record.nodes)
            if marked
            else ()
        )
        return [*found.machines, *unadopted]

    @contextmanager
    def call_each(
        self, nodes: Sequence[Node], call: Callable[[Machine], None]
    ) -> Iterator[Iterator[tuple[Node, DriverError | None]]]:
        """Gives each call's outcome, and audits the nodes that the block does not `record`.

        Even a call that fails may have changed a mark.
        """

        def attempt(node: Node) -> tuple[Node, DriverError | None]:
            self._unrecorded[node.id] = node.name
            values = MachineValues(self.preview.settings)
            try:
                call(
                    values.for_existing(
                        node.machine(self._namespace, self._name, hosts), node.key_id
                    )
                )
            except Exception as error:
                if isinstance(error, Unsupported):
                    del self._unrecorded[node.id]
                if not isinstance(error, DriverError):
                    error = DriverError(describe_error(error))
                text = hosts.without_connections(values.redact(str(error)))
                error.args = (text or "the driver gave no reason",)
                return node, error
            return node, None

        hosts = self.preview.inventory
        driver = self._drivers.get(self._cluster.profile.driver)
        pool = ThreadPoolExecutor((driver and driver.concurrency) or _CALLS_AT_ONCE)
        try:
            yield pool.map(attempt, nodes)
        finally:
            pool.shutdown(cancel_futures=True)
            if names := sorted(self._unrecorded.values()):
                text = f"may have changed the mark of {some(names, _NAMES_AUDITED)}"
                self._context.note_failure(text, self._name)

    def record(self, node: Node, change: Callable[[StepContext], R]) -> R:
        """Stores the outcome of a node's call."""
        result = self._context.edit(self._name, change)
        self._unrecorded.pop(node.id, None)
        return result

    def row(self, node: Node, error: DriverError | None) -> Row:
        row = node_row(self.preview.record, node, self.preview.now)
        return row | {"mark_error": error and str(error)}


def _choose(free: Sequence[Listed], names: Sequence[str], known: set[str]) -> dict[str, Listed]:
    chosen = {} if names else {machine.id: machine for machine in free}
    for name in names:
        found = {machine.id: machine for machine in free if name in (machine.id, machine.name)}
        if len(found) > 1:
            ids = ", ".join(found)
            raise BadInput(f"{plural(len(found), 'machine')} are named {name!r}; give an id: {ids}")
        if not found and name not in known:
            raise BadInput(f"no machine {name!r} matches and is free of any cluster's mark")
        chosen |= found
    if not chosen:
        raise BadInput("no machine matches and is free of any cluster's mark")
    return chosen


def _find_node(ctx: StepContext, name: str) -> Node:
    return ctx.record.nodes.get(name) or victims.find(ctx.record.nodes.values(), [name])[0]


def set_protection(ctx: StepContext, name: str, protected: bool) -> Node:
    node = _find_node(ctx, name)
    if node.status is not NodeStatus.ACTIVE:
        raise AutoscalerError(f"{node.name} is {node.status}, and must be active")
    if node.protected != protected:
        ctx.update_node(node, protected=protected)
        # A lowered maximum may have been waiting for this node.
        ctx.update_state(shrink_at=0)
        event = Event.PROTECT if protected else Event.UNPROTECT
        ctx.note(event, f"{event}ed {node.name}")
    return node


def _prepare_adoption(ctx: StepContext, machines: Collection[Listed]) -> None:
    """Lifts tombstones before the driver marks the machines, or a listing would delete them."""
    known = ctx.lookups.identities(ctx.record, [machine.id for machine in machines])
    for machine in machines:
        if (node := ctx.record.nodes.get(machine.id)) and node.goal is Goal.GONE:
            raise AutoscalerError(f"{node.name} is being deleted; `forget` it first")
        for other, theirs in known.holders.get(machine.id, {}).items():
            if not (theirs and theirs.unproven):
                raise AutoscalerError(f"{machine.name} is a node of {other}; `forget` it there")
        ctx.record.lift_tombstone(machine.id)


def _adopt(ctx: StepContext, machines: Collection[Listed]) -> None:
    """Records machines that the driver has marked. A listing may have found some first."""
    state, ids = ctx.record.state, {machine.id for machine in machines}
    unmarked = {id_: end for id_, end in state.unmarked.items() if id_ not in ids}
    ctx.update_state(forgotten=state.forgotten - ids, unmarked=unmarked)
    for machine in machines:
        if (node := ctx.record.nodes.get(machine.id)) is None:
            adoption.adopt(ctx, machine, "an operator asked for it")
        else:
            born = min(machine.created_at or node.created_at, node.created_at)
            ctx.update_node(node, created_at=born, unproven=False, restored=False)
        ctx.record.assign(ctx.record.nodes[machine.id])


def _adopt_one(ctx: StepContext, machine: Listed) -> tuple[Row, bool]:
    """Returns the node's row as it will be stored, and whether it was on record before."""
    on_record = machine.id in ctx.record.nodes
    _adopt(ctx, [machine])
    return node_row(ctx.record, ctx.record.nodes[machine.id], ctx.now), on_record


def drop_node(ctx: StepContext, name: str, *, unmarked: bool) -> None:
    """Drops a node and its claim, and deletes nothing."""
    node = _find_node(ctx, name)
    if node.status is NodeStatus.CREATING:
        raise AutoscalerError(f"{node.name} is being created; cancel its action {node.action}")
    ctx.record.remove_node(node.id)
    if unmarked and not node.copy_of:
        ctx.update_state(
            unmarked=ctx.record.state.unmarked | {node.id: ctx.now + TOMBSTONE_SECONDS}
        )
    else:
        ctx.update_state(forgotten=ctx.record.state.forgotten | {node.id})
    failure = Failure(Code.CANCELLED, f"{node.name} was forgotten meanwhile")
    ctx.note_loss(node, Event.FORGET, f"forgot {node.name}, and left its machine", failure)
