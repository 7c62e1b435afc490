"""Defines roles and their rights, callers, tokens, and the entries of the audit log."""

from enum import StrEnum

from autoscaler.model.node_tokens import NodeIdentity
from autoscaler.model.values import Value


class Right(StrEnum):
    """Names what an operation needs of its caller."""

    # Seeing what became of an alarm.
    FOLLOW = "follow"
    READ = "read"
    SEND = "send"
    OPERATE = "operate"
    CONFIGURE = "configure"
    # Anything that concerns the whole deployment. No caller with a project has it.
    ADMINISTER = "administer"
    # Reporting one's own work. Only a node has it.
    REPORT = "report"


class Role(StrEnum):
    VIEWER = "viewer"
    SENDER = "sender"
    OPERATOR = "operator"
    ADMIN = "admin"


ROLES_WITH: dict[Right, tuple[Role, ...]] = {
    Right.FOLLOW: (Role.VIEWER, Role.SENDER, Role.OPERATOR, Role.ADMIN),
    Right.READ: (Role.VIEWER, Role.OPERATOR, Role.ADMIN),
    Right.SEND: (Role.SENDER, Role.OPERATOR, Role.ADMIN),
    Right.OPERATE: (Role.OPERATOR, Role.ADMIN),
    Right.CONFIGURE: (Role.ADMIN,),
    Right.ADMINISTER: (Role.ADMIN,),
    Right.REPORT: (),
}


class Caller(Value, frozen=True):
    # As the history and the audit log name the caller.
    actor: str
    # None has no right at all.
    role: Role | None
    # None sees every project.
    project: str | None = None
    # Many senders share the credential, so an alarm's actor is its kind of sender instead.
    shared: bool = False
    # Set for the holder of a node's token.
    node: NodeIdentity | None = None

    def may(self, right: Right | None) -> bool:
        if self.node:
            return right is Right.REPORT
        if right is None or (right is Right.ADMINISTER and self.project is not None):
            return False
        return self.role in ROLES_WITH[right]

    def sees(self, project: str | None) -> bool:
        return self.project in (None, project)


class Token(Value, frozen=True):
    name: str
    # The SHA-256 of the secret, which is stored nowhere.
    digest: str
    role: Role
    created_at: float
    created_by: str
    project: str | None = None
    expires_at: float | None = None


class AuditResult(StrEnum):
    OK = "ok"
    # It failed, but has or may have changed something.
    FAILED = "failed"
    REFUSED = "refused"


class AuditDetail(Value, frozen=True):
    """Says what a command did, or was refused, in one cluster or in none."""

    text: str
    cluster: str | None = None
    # The project whose tokens may read this.
    project: str | None = None


class AuditEntry(Value, frozen=True):
    id: str
    time: float
    actor: str
    command: str
    # What the command named. If it is empty, the clusters of its details stand for it.
    target: str
    result: AuditResult
    details: tuple[AuditDetail, ...] = ()
    # Like `time`, but it rises strictly within a stored list, even if the clock goes back.
    order: float = 0
