"""Clusters, policies and predicates that several of the engine's tests use."""

from tests.helpers.fleets import cluster, policy


def is_listing(call):
    return call.verb == "list"


def tracking(kind, **more):
    return policy("cpu", "target_tracking", metric="cpu", target=60, kind=kind, **more)


def by_prefix(machine, name):
    return machine["cluster"].startswith(name)


def imaged(image, *policies, **fields):
    return cluster("web", *policies, profile={"options": {"image": image}}, **fields)


def images(rig):
    return sorted(node.options["image"] for node in rig.nodes())


def active(rig):
    return sum(node.status == "active" for node in rig.nodes())


def is_create(call):
    return call.verb == "create"
