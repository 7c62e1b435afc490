"""Operations that need the driver. It is told first, so that no mark on record is false."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

from autoscaler.config.settings import Settings
from autoscaler.drivers import validation
from autoscaler.drivers.base import Driver, DriverError, Scope, Unsupported
from autoscaler.drivers.load import load_drivers
from autoscaler.engine import operations, pause
from autoscaler.engine.operations import context_of
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.nodes import Listed, Machine, Node, NodeStatus
from autoscaler.model.values import plural
from autoscaler.operations import reports
from autoscaler.operations.reports import Row
from autoscaler.store.store import Store

_CALLS_AT_ONCE = 16


class Machines:
    """One command's dealings with a cluster. Its rows are nodes, each with a `mark_error`."""

    def __init__(
        self, store: Store, settings: Settings, cluster: str, warn: Callable[[str], None]
    ) -> None:
        reports.cluster_names(store, cluster)
        self._name, self._namespace, self._warn = cluster, settings.namespace, warn
        self._carry_out = partial(operations.carry_out, store, settings, cluster)
        # Never saved, so an operation can be tried on it before any machine is touched.
        self._trial = context_of(store, settings, store.clusters.read(cluster))
        self._cluster = self._trial.record.cluster
        self._drivers = load_drivers(settings)

    @property
    def _driver(self) -> Driver:
        if (name := self._cluster.profile.driver) not in self._drivers:
            raise DriverError(f"this configuration has no [driver:{name}]")
        return self._drivers[name]

    def adopt(
        self, names: Sequence[str], match: Sequence[tuple[str, str]], dry_run: bool
    ) -> list[Row]:
        if not names and not match:
            raise BadInput("name the machines to adopt, or give --match KEY=VALUE")
        trial, driver = self._trial, self._driver
        # Passed over, so that a command which failed midway can be repeated.
        known = {each for node in trial.record.members for each in (node.id, node.name)}
        free = [m for m in self._free() if all(m.metadata.get(k) == v for k, v in match)]
        chosen = _choose(free, names, known)
        operations.prepare_adoption(trial, list(chosen.values()))
        operations.adopt(trial, list(chosen.values()))
        nodes = [trial.record.nodes[id_] for id_ in chosen]
        if (size := len(trial.record.members)) > (high := trial.view().bounds.high):
            self._warn(f"{self._name} would have {size} nodes, and its maximum is {high}")
        strange = {
            node.host[0] for node in nodes if node.host and node.host not in trial.inventory.hosts
        }
        if strange and self._cluster.profile.placement == "filters":
            self._warn(f"the fleet lacks these hosts: {', '.join(sorted(strange))}")
        if dry_run:
            return [self._row(node, None) for node in nodes]

        def mark(machine: Machine) -> None:
            driver.mark(machine, chosen[machine.id].protected, driver.timeout)

        self._carry_out(partial(operations.prepare_adoption, machines=list(chosen.values())))
        rows = []
        for node, error in self._each(nodes, mark):
            if error is None:
                self._carry_out(partial(operations.adopt, machines=[chosen[node.id]]))
            rows.append(self._row(node, error))
        return rows

    def forget(self, names: Sequence[str] | None, timeout: float) -> list[Row]:
        """None is every node. One that cannot be unmarked is forgotten all the same."""
        trial = self._trial
        found = [operations.find_node(trial, name) for name in names or trial.record.nodes]
        nodes = {node.id: node for node in found}
        for id_ in nodes:
            operations.forget(trial, id_, unmarked=True)
        view = trial.view()
        if nodes and view.size < view.bounds.low and not pause.paused(trial, 1):
            regrows = f"{self._name} will create nodes to reach its minimum of {view.bounds.low}"
            if names is None:
                raise BadInput(f"{regrows}; first run `autoscaler pause {self._name}`")
            self._warn(regrows)

        def unmark(machine: Machine) -> None:
            self._driver.unmark(machine, min(self._driver.timeout, timeout))

        # A driver unmarks by id, which for a stray would unmark the node that it is a copy of.
        strays = [(node, None) for node in nodes.values() if node.copy_of]
        marked = [node for node in nodes.values() if not node.copy_of]
        rows = []
        for node, error in chain(strays, self._each(marked, unmark)):
            self._carry_out(partial(operations.forget, name=node.id, unmarked=error is None))
            rows.append(self._row(node, error))
        return rows

    def protect(self, name: str, protected: bool) -> Row:
        node = operations.find_node(self._trial, name)
        if node.status is not NodeStatus.ACTIVE:
            raise AutoscalerError(f"{node.name} is {node.status}, and must be active")
        ((_, error),) = self._each(
            [node], lambda machine: self._driver.mark(machine, protected, self._driver.timeout)
        )
        if error and not protected and not isinstance(error, Unsupported):
            # The next listing would bring the protection back.
            raise AutoscalerError(f"{node.name} is unchanged, as its mark is: {error}")
        self._carry_out(partial(operations.protect, name=node.id, protected=protected))
        return self._row(node, error) | {"protected": protected}

    def _free(self) -> list[Listed]:
        """The machines of no cluster, and those with this one's mark that it has not adopted."""
        driver, record = self._driver, self._trial.record
        scope = Scope(self._namespace, self._name, list(self._trial.inventory.hosts.values()))
        found = validation.listing(driver.find(scope, driver.timeout))
        if found.unreachable:
            self._warn(f"these hosts could not be asked: {', '.join(sorted(found.unreachable))}")
        doubts = record.state.let_go or record.state.listing.foreign
        marked = driver.list(scope, driver.timeout) if doubts else None
        unadopted = (
            (m for m in validation.listing(marked).machines if m.id not in record.nodes)
            if marked
            else ()
        )
        return [*found.machines, *unadopted]

    def _each(
        self, nodes: Sequence[Node], call: Callable[[Machine], None]
    ) -> Iterator[tuple[Node, DriverError | None]]:
        def attempt(node: Node) -> tuple[Node, DriverError | None]:
            try:
                call(node.machine(self._namespace, self._name, hosts))
            except DriverError as error:
                return node, error if str(error) else DriverError("the driver gave no reason")
            return node, None

        hosts = self._trial.inventory
        driver = self._drivers.get(self._cluster.profile.driver)
        pool = ThreadPoolExecutor((driver and driver.concurrency) or _CALLS_AT_ONCE)
        try:
            yield from pool.map(attempt, nodes)
        finally:
            pool.shutdown(cancel_futures=True)

    def _row(self, node: Node, error: DriverError | None) -> Row:
        row = reports.node_row(self._name, node, self._cluster.profile.digest)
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
