"""Pages a long listing by the position of its last row, so that no row is missed or repeated."""

import base64
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import Annotated

import msgspec

from autoscaler.model.access import Right
from autoscaler.model.errors import BadInput
from autoscaler.operations.base import Context, Query, Row

# Rows come in the order of their positions. Numbers come first, and then texts.
Position = tuple[tuple[float, ...], tuple[str, ...]]
Rows = Iterator[tuple[Position, Row]]
START: Position = (), ()


class Page(list[Row]):
    # Leads to the next page, if there is one.
    cursor: str | None = None


class Listing(Query[Page], frozen=True, kw_only=True):
    """A query whose result is rows, and can be read a page at a time."""

    right = Right.READ
    limit: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    cursor: str | None = None

    def rows(self, context: Context, after: Position) -> Rows:
        """Yields the rows in order. It may leave out those up to `after`, to save work."""
        raise NotImplementedError

    def rows_after(self, context: Context, after: Position) -> Rows:
        """Yields the rows of the later pages. A listing whose positions change overrides this."""
        return dropwhile(lambda each: each[0] <= after, self.rows(context, after))

    def execute(self, context: Context) -> Page:
        rest = self.rows_after(context, _decode(self.cursor) if self.cursor else START)
        found = list(islice(rest, self.limit))
        page = Page(row for _, row in found)
        if any(rest):
            page.cursor = base64.urlsafe_b64encode(msgspec.json.encode(found[-1][0])).decode()
        return page


def at(*names: str) -> Position:
    return (), names


def in_stream(id_: str, *, newest_first: bool = False) -> Position:
    """Returns the position of an entry of a Redis stream."""
    return tuple(int(part) * (-1 if newest_first else 1) for part in id_.split("-")), ()


def names_from(names: list[str], after: Position) -> list[str]:
    """Leaves out the clusters whose rows are all on earlier pages."""
    return [name for name in names if (name,) >= after[1][:1]]


def _decode(cursor: str) -> Position:
    try:
        position: Position = msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=Position)
    except (ValueError, msgspec.DecodeError):
        raise BadInput("cursor: must be taken from the Link header of the last page") from None
    return position
