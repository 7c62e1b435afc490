"""A driver that leaves the work to a command: `COMMAND create`, `delete` or `list`."""

import re
import shutil
from contextlib import suppress
from typing import Annotated

import msgspec

from autoscaler.config.options import Command
from autoscaler.drivers.base import Driver, DriverError, Scope
from autoscaler.drivers.command import Result, run
from autoscaler.model.fleet import Label
from autoscaler.model.nodes import Listed, Listing, Machine
from autoscaler.model.values import Value

_NO_SUCH_VERB = 64
_MAX_LISTING_BYTES = 32 * 2**20
_ADDRESS = re.compile(r"[A-Za-z0-9._:/%@\[\]-]{1,255}")
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Created(Value, frozen=True):
    address: object = None


class _Row(Value, frozen=True):
    """A machine in a listing, or a host that could not be asked."""

    id: Label | None = None
    name: Label | None = None
    host: Annotated[str, msgspec.Meta(max_length=255)] | None = None
    nodename: Annotated[str, msgspec.Meta(max_length=255)] | None = None
    healthy: bool | None = None
    address: object = None
    unreachable: bool = False


class ExecDriver(Driver):
    command: Command

    def check(self) -> None:
        for program in ("timeout", self.command[0]):
            if not shutil.which(program):
                raise DriverError(f"{program} is not found or not executable")

    def create(self, machine: Machine, timeout: float) -> str | None:
        output = (
            _output("create", run([*self.command, "create"], request_for(machine), timeout)) or b""
        )
        # Scripts tend to report their progress first and their result last.
        for text in (output, output.rstrip().rpartition(b"\n")[2]):
            with suppress(*_UNREADABLE):
                return _address(msgspec.json.decode(text, type=_Created).address)
        return None

    def delete(self, machine: Machine, timeout: float) -> None:
        _output("delete", run([*self.command, "delete"], request_for(machine), timeout))

    def list(self, scope: Scope, timeout: float) -> Listing | None:
        request = {"namespace": scope.namespace, "cluster": scope.cluster}
        result = run([*self.command, "list"], request, timeout, _MAX_LISTING_BYTES)
        if result.status == _NO_SUCH_VERB:
            return None
        if (output := _output("list", result)) is None:
            raise DriverError(f"list printed more than {_MAX_LISTING_BYTES >> 20} MiB")
        return _listing(output)


def request_for(machine: Machine, **more: object) -> dict[str, object]:
    """The object that a command is given."""
    fields = msgspec.structs.asdict(machine)
    del fields["ref"]
    return fields | more


def _output(verb: str, result: Result) -> bytes | None:
    if result.status == _NO_SUCH_VERB:
        raise DriverError(f"the command lacks the required verb {verb}: it {result.ending}")
    if result.status != 0:
        raise DriverError(f"{verb} {result.ending}")
    return result.output


def _address(value: object) -> str | None:
    return value if isinstance(value, str) and _ADDRESS.fullmatch(value) else None


def _listing(output: bytes) -> Listing:
    """All or nothing, because a machine that is left out would be taken for gone."""
    if not output.strip():
        raise DriverError("list printed nothing; it must print [] when there are no machines")
    try:
        rows = msgspec.json.decode(output, type=list[_Row])
    except _UNREADABLE as error:
        raise DriverError(f"list printed no JSON array of machines: {error}") from None
    machines, unreachable = [], set()
    for number, row in enumerate(rows, 1):
        if row.unreachable and row.host:
            unreachable.add(row.host)
        elif row.id and row.name and not row.unreachable:
            host, nodename = row.host or None, row.nodename or None
            healthy = row.healthy is not False
            machines.append(
                Listed(row.id, row.name, host, nodename, healthy, _address(row.address))
            )
        else:
            raise DriverError(
                f"item {number} that list printed needs id and name, or host and unreachable"
            )
    return Listing(tuple(machines), frozenset(unreachable))
