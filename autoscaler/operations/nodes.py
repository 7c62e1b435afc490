"""Lists nodes."""

from autoscaler.model.nodes import Node
from autoscaler.model.values import rfc3339
from autoscaler.operations.base import Context, Query, Row
from autoscaler.store.clusters import BrokenRecord


class ListNodes(Query[list[Row]], frozen=True):
    """Lists nodes, oldest first in each cluster. `host` is a name, or `name/nodename`."""

    cluster: str | None = None
    host: str | None = None

    def execute(self, context: Context) -> list[Row]:
        rows = []
        for record in context.store.clusters.read_all(context.cluster_names(self.cluster)):
            if isinstance(record, BrokenRecord):
                if self.cluster:
                    raise record
                context.warn(f"the nodes of {record.cluster} are left out: {record}")
                continue
            name, digest = record.cluster.name, record.cluster.profile.digest
            nodes = sorted(record.nodes.values(), key=lambda node: (node.created_at, node.name))
            rows += [
                node_row(name, n, digest) for n in nodes if not self.host or n.is_on(self.host)
            ]
        return rows


def node_row(cluster: str, node: Node, digest: str) -> Row:
    # Field by field, since a node's options and connection may hold secrets.
    host, nodename = node.host or (None, None)
    return {
        "id": node.id,
        "name": node.name,
        "cluster": cluster,
        "host": host,
        "nodename": nodename,
        "status": node.status.value,
        "address": node.address,
        "created_at": rfc3339(node.created_at),
        "healthy": node.healthy,
        "health": node.health.value,
        "protected": node.protected,
        "outdated": node.profile != digest,
        "error": node.error,
    }
