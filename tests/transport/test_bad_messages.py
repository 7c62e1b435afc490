"""A bad message harms only itself, in a worker and in a replay."""

import pytest

from autoscaler.alarms import alertmanager
from autoscaler.model.alarms import Message
from autoscaler.operations.dead_letters import ListDeadLetters, ReplayDeadLetters
from autoscaler.transport import intake
from autoscaler.transport.rabbit.queue import Consumer
from tests.helpers.bad_messages import LOST, failing, hidden_nesting
from tests.helpers.fleets import cluster
from tests.helpers.senders import WEB, alert, group, raw
from tests.helpers.servers import wait_for


@pytest.mark.both_transports
def test_a_worker_outlives_bad_messages(deploy):
    site = deploy().apply(cluster()).up()
    site.publish(hidden_nesting(600))
    site.publish(group(alert(**LOST), alert(**WEB)), message_id="\ud800")
    assert site.scale().code == "ok"
    deep, lost = site.run(ListDeadLetters())
    assert "32 levels" in deep["reason"]
    assert (lost["reason"], lost["message_id"]) == ("there is no cluster 'gone'", "\\ud800")
    assert len(site.nodes()) == 2
    assert site.alive("worker")


def test_an_unforeseen_error_stops_neither_a_batch_nor_a_replay(deploy, monkeypatch):
    site = deploy().apply(cluster())
    monkeypatch.setattr(alertmanager, "alone", failing)
    # Escaped, the last id is too long for AMQP.
    batch = [Message(raw(group(alert(**LOST)))), Message(raw(WEB)), Message(b"?", "\ud800" * 85)]
    assert intake.record(site.store, batch) == {"web"}
    with Consumer(site.settings) as consumer:
        first, second = site.run(ReplayDeadLetters())
        assert first["note"].startswith("it will come back: the message caused an unexpected")
        assert second["note"].startswith("it will come back: the message is not JSON")
        replayed = []
        wait_for(lambda: replayed.extend(consumer.receive(0.1)) or len(replayed) == 2)
    assert [each.body for each in replayed] == [batch[0].body, b"?"]
