"""The settings, as values that are passed to whatever needs them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from autoscaler.model.placement import PoolNames

if TYPE_CHECKING:
    from oslo_config.cfg import ConfigOpts

MAX_NODES_PER_CLUSTER = 1000


@dataclass(frozen=True)
class RedisSettings:
    url: str = field(repr=False)


@dataclass(frozen=True)
class WorkerSettings:
    """The `[worker]` section. Times are seconds."""

    lease_ttl: float = 15
    alarm_max_age: float = 600
    duplicate_window: float = 3600
    action_timeout: float = 3600
    reconcile_interval: float = 60
    max_attempts: int = 3


@dataclass(frozen=True)
class Settings:
    # The parsed file, for oslo.messaging and the drivers, which register their own options.
    conf: "ConfigOpts" = field(repr=False)
    transport_url: str = field(repr=False)
    redis: RedisSettings
    namespace: str = "autoscaler"
    max_nodes_per_cluster: int = MAX_NODES_PER_CLUSTER
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    pools: PoolNames = field(default_factory=PoolNames)
    # The `type` of each `[driver:NAME]` section by name, and `noop`, which needs no section.
    drivers: Mapping[str, str] = field(default_factory=lambda: {"noop": "noop"})
