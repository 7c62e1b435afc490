"""Hands out signed addresses."""

from autoscaler.model.access import Right
from autoscaler.model.alarms import Event
from autoscaler.model.errors import BadInput, Unavailable
from autoscaler.operations import signatures
from autoscaler.operations.base import Command, Context, Row


class GetWebhookUrl(Command[Row], frozen=True):
    """Returns an address by which anyone can scale one cluster in one direction."""

    # An address cannot be revoked by itself, and outlasts its cluster's change of project.
    command, right = "webhook-url", Right.ADMINISTER
    cluster: str
    action: str

    def execute(self, context: Context) -> Row:
        event = Event._missing_(self.action)
        if not (event and event.direction):
            raise BadInput(f"the action must be scale-out or scale-in, not {self.action!r}")
        url = signatures.webhook_url(context.settings, self.cluster, event.replace("_", "-"))
        try:
            context.require_cluster(self.cluster)
        except Unavailable as error:
            context.warn(f"could not check that the cluster exists: {error}")
        context.note_change(f"signed an address for {event}", self.cluster)
        return {"url": url}
