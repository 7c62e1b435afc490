"""Finds policies, filters and drivers by entry point. The built-in ones have no other way in."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from stevedore import ExtensionManager

from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import Cluster, PolicySpec
from autoscaler.policies.base import Policy
from autoscaler.policies.hooks import Hooks

if TYPE_CHECKING:
    from autoscaler.placement.base import Filter

# Other filters run between these two groups, in order of name.
_FIRST_FILTERS = ("enabled", "reservation", "capability", "hypervisor")
_LAST_FILTERS = ("retry", "capacity")


@functools.cache
def installed(group: str) -> Mapping[str, Any]:
    """The classes in `autoscaler.GROUP`, by name."""

    def refuse(_manager: object, entry_point: Any, error: BaseException) -> None:
        # Going on without a filter would place nodes where it forbids them.
        raise BadInput(f"the plug-in {entry_point.name} in autoscaler.{group} is broken: {error}")

    found: ExtensionManager[Any] = ExtensionManager(
        f"autoscaler.{group}", on_load_failure_callback=refuse
    )
    return {extension.name: extension.plugin for extension in found}


def policy_types() -> Mapping[str, type[Policy]]:
    return installed("policies")


def filter_types() -> Mapping[str, type["Filter"]]:
    """In the order in which they run."""
    found = installed("filters")
    others = sorted(found.keys() - {*_FIRST_FILTERS, *_LAST_FILTERS})
    return {name: found[name] for name in (*_FIRST_FILTERS, *others, *_LAST_FILTERS)}


def policy_of(spec: PolicySpec) -> Policy:
    if spec.type not in policy_types():
        raise BadInput(f"policy {spec.name}: the type {spec.type} is not installed here")
    try:
        return msgspec.convert(spec.properties, policy_types()[spec.type])
    except msgspec.ValidationError as error:
        raise BadInput(f"policy {spec.name}: {error}") from None


def hooks_of(cluster: Cluster) -> Hooks:
    return Hooks({spec.name: policy_of(spec) for spec in cluster.policies if spec.enabled})
