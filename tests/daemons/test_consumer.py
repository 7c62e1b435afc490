"""In a storm, a worker takes alarms from the broker no faster than they are decided."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from autoscaler.daemons import consumer
from autoscaler.model.alarms import Message
from tests.helpers.fleets import cluster

BATCH = 10


@pytest.fixture
def storm(rig, monkeypatch):
    """Has a consumer take batches from a fake broker, on a clock that only its pauses move."""
    rig.apply(cluster())
    storm = SimpleNamespace(paused=0, meanwhile=lambda: None)

    def sleep(seconds):
        storm.paused += seconds
        storm.meanwhile()

    def take(batches):
        for _ in range(batches):
            taker._step()

    broker = Mock()
    body = json.dumps({"cluster": "web", "action": "scale_in"}).encode()
    broker.receive.return_value = [Message(body)] * BATCH
    clock = SimpleNamespace(sleep=sleep, monotonic=lambda: storm.paused)
    fakes = {"time": clock, "BATCH_MESSAGES": BATCH, "MAX_UNREAD": 2 * BATCH}
    for name, fake in (fakes | {"Consumer": lambda _: broker}).items():
        monkeypatch.setattr(consumer, name, fake)
    taker = consumer.AlarmConsumer(rig.settings, rig.store, rig.worker.engine)
    taker._consuming, storm.take = True, take
    return storm


def test_it_pauses_until_the_alarms_are_decided(rig, storm):
    storm.meanwhile = rig.settle
    storm.take(2)
    assert (storm.paused, rig.store.inbox.unread(["web"])) == (0, 2 * BATCH)
    storm.take(1)
    assert 0 < storm.paused < 0.1
    assert (rig.store.inbox.unread(["web"]), len(rig.history())) == (0, 3 * BATCH)


def test_a_cluster_that_nobody_steps_does_not_stop_it(storm):
    storm.take(4)
    assert storm.paused == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("damage", ["fault", "inbox"])
def test_a_cluster_that_cannot_be_stepped_is_not_waited_for(rig, storm, damage):
    key = rig.store.redis.key
    if damage == "fault":
        rig.redis.hset(key("cluster", "web"), "fault", "{}")
    else:
        rig.redis.set(key("inbox", "web"), "text")
    storm.take(4)
    assert storm.paused == 0
    rig.flush()
