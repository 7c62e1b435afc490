"""Every operation names a role, and `Context.run` holds each caller to it."""

import importlib
import pkgutil

import pytest

from autoscaler import operations
from autoscaler.operations.access import Caller, Role
from autoscaler.operations.base import Command, Context, Forbidden, Operation
from autoscaler.operations.clusters import ListClusters, Pause
from autoscaler.operations.storage import RepairClaims
from tests.helpers.fleets import cluster


def every_operation(base=Operation):
    for module in pkgutil.iter_modules(operations.__path__, f"{operations.__name__}."):
        importlib.import_module(module.name)
    return {each for child in base.__subclasses__() for each in (child, *every_operation(child))}


def test_a_viewer_may_run_no_command_and_a_sender_only_queues_messages():
    def allowed(role):
        return {
            each.__name__ for each in every_operation(Command) if Caller("a", role).may(each.role)
        }

    assert (allowed(Role.VIEWER), allowed(Role.SENDER)) == (set(), {"QueueMessage"})
    assert allowed(Role.ADMIN) == {each.__name__ for each in every_operation(Command)}


def test_a_refused_operation_changes_nothing_and_an_allowed_one_names_its_caller(rig):
    def run(role, operation):
        return Context(rig.settings, Caller("token:ops", role), print, rig.store).run(operation)

    rig.apply(cluster())
    for role, operation in (
        (Role.VIEWER, Pause("web")),
        (Role.SENDER, ListClusters()),
        (Role.OPERATOR, RepairClaims()),
    ):
        with pytest.raises(Forbidden, match=f"needs the role {operation.role}"):
            run(role, operation)
    assert (run(Role.VIEWER, ListClusters())[0]["paused"], rig.history()) == (False, [])
    run(Role.OPERATOR, Pause("web"))
    assert [action.request.actor for action in rig.history()] == ["token:ops"]
