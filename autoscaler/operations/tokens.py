"""Creates, lists and revokes tokens."""

from typing import Annotated

import msgspec

from autoscaler.model.access import Right, Role, Token
from autoscaler.model.errors import AutoscalerError, BadInput, NotFound
from autoscaler.model.fleet import Label, Name
from autoscaler.model.requests import is_automatic
from autoscaler.model.values import rfc3339
from autoscaler.operations.access import digest_of, new_secret
from autoscaler.operations.base import Command, Context, Row
from autoscaler.operations.paging import Listing, Position, Rows, at


class CreateToken(Command[Row], frozen=True):
    """Makes a token, and returns its secret this once."""

    command, right = "tokens create", Right.ADMINISTER
    name: Name
    role: Role
    project: Label | None = None
    expires: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None

    def execute(self, context: Context) -> Row:
        if is_automatic(self.name):
            raise BadInput(f"the history has the name {self.name} for the autoscaler itself")
        store, secret, project = context.store, new_secret(), self.project
        now = store.now()
        end = self.expires and now + self.expires
        token = Token(
            self.name, digest_of(secret), self.role, now, context.caller.actor, project, end
        )
        if project is not None and project not in store.inbox.projects().values():
            context.warn(f"no cluster has the project_id {project} yet")
        if not store.tokens.add(token):
            raise AutoscalerError(f"there is a token {self.name} already; revoke it first")
        context.note_change(f"created the token {self.name}: {describe(token)}")
        return {**_row(token, now), "token": secret}


class ListTokens(Listing, frozen=True):
    """Lists the tokens, without their secrets."""

    command, right = "tokens list", Right.ADMINISTER

    def rows(self, context: Context, after: Position) -> Rows:
        now = context.store.now()
        for token in sorted(context.store.tokens.all(), key=lambda token: token.name):
            yield at(token.name), _row(token, now)


class RevokeToken(Command[Row], frozen=True):
    """Ends a token and its sessions for good."""

    command, right = "tokens revoke", Right.ADMINISTER
    name: str

    def execute(self, context: Context) -> Row:
        if not context.store.tokens.revoke(self.name):
            raise NotFound(f"there is no token {self.name!r}; `autoscaler tokens list` lists them")
        context.note_change(f"revoked the token {self.name}")
        return {"name": self.name}


def describe(token: Token) -> str:
    return f"{token.role} of " + (f"the project {token.project}" if token.project else "everything")


def _row(token: Token, now: float) -> Row:
    return {
        "name": token.name,
        "role": token.role.value,
        "project": token.project,
        "created_at": rfc3339(token.created_at),
        "created_by": token.created_by,
        "expires_at": token.expires_at and rfc3339(token.expires_at),
        "expired": bool(token.expires_at and token.expires_at <= now),
    }
