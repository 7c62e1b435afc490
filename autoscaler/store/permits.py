"""Grants permits, which share a back end's `concurrency` among all workers and clusters."""

from collections.abc import Collection

from autoscaler.config.settings import WorkerSettings
from autoscaler.store.connection import Connection, milliseconds


class Permits:
    """Grants and renews permits. Each is named by its call's key, which starts with the cluster."""

    def __init__(self, redis: Connection, settings: WorkerSettings) -> None:
        self._redis = redis
        self._lifetime = milliseconds(settings.lease_ttl)

    def exchange(
        self,
        pool: str,
        limit: int,
        *,
        wanted: Collection[str],
        kept: Collection[str],
        returned: Collection[str],
    ) -> set[str]:
        """Releases `returned`, renews `kept` for a `lease_ttl`, and returns what it grants."""
        calls = {"wanted": list(wanted), "kept": list(kept), "returned": list(returned)}
        given = {"pool": pool, "limit": limit, "lifetime": self._lifetime, **calls}
        (reply,) = self._redis.run("permits", [given])
        return {key.decode() for key in reply.value}
