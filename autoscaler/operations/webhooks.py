"""Hands out signed addresses."""

from autoscaler.model.alarms import Event
from autoscaler.model.errors import BadInput, Unavailable
from autoscaler.operations import access
from autoscaler.operations.access import Role
from autoscaler.operations.base import Context, Query


class GetWebhookUrl(Query[str], frozen=True):
    """Returns an address by which anyone can scale one cluster in one direction."""

    role = Role.OPERATOR
    cluster: str
    action: str

    def execute(self, context: Context) -> str:
        event = Event._missing_(self.action)
        if not (event and event.direction):
            raise BadInput(f"the action must be scale-out or scale-in, not {self.action!r}")
        url = access.webhook_url(context.settings, self.cluster, event.replace("_", "-"))
        try:
            context.cluster_names(self.cluster)
        except Unavailable as error:
            context.warn(f"could not check that the cluster exists: {error}")
        return url
