"""Alarms that the last release's `standalone` left in kombu's queue on Redis are recovered."""

from functools import partial

import kombu
import pytest

from autoscaler.model.alarms import Message
from autoscaler.model.errors import Unavailable
from autoscaler.store.migration import take_queued_messages
from autoscaler.transport import intake
from tests.helpers.fleets import cluster
from tests.helpers.senders import WEB, raw


@pytest.fixture(scope="module")
def transport():
    return "local"


@pytest.fixture
def leave(redis_server, namespace):
    """Publishes as that release did. The first few are then taken and never acknowledged."""
    options = {"global_keyprefix": f"{namespace}:bus:", "visibility_timeout": 5}
    queue = f"{namespace}.alarms"

    def leave(messages, unacknowledged):
        arguments = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000}
        channel.queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)
        for message in messages:
            properties = {"message_id": message.id, "timestamp": message.time}
            kombu.Producer(channel).publish(
                message.body,
                routing_key=queue,
                content_type="application/json",
                content_encoding="binary",
                delivery_mode=2,
                mandatory=True,
                **{name: value for name, value in properties.items() if value},
            )
        taken = [channel.basic_get(queue).body for _ in range(unacknowledged)]
        assert taken == [message.body for message in messages[:unacknowledged]]

    # It stays open, as closing would put the messages back, which a killed process does not do.
    with kombu.Connection(redis_server.url, transport_options=options) as connection:
        channel = connection.channel()
        yield leave


def test_every_message_is_recovered_once_and_in_order(deploy, leave):
    site, found = deploy(), []
    sent = [Message(b"\xff\x00", "é1", 1_700_000_000), Message(b"")]
    sent += [Message(b"%d" % number) for number in range(20)] + sent
    leave(sent, unacknowledged=12)
    for _ in range(2):
        take_queued_messages(site.store.redis, site.namespace, found.extend)
        assert found == sent
    assert site.redis.keys(f"{site.namespace}:bus:*") == []


@pytest.mark.parametrize("unacknowledged", [0, 1, 2])
def test_messages_stay_until_they_are_recorded_and_then_scale(deploy, leave, unacknowledged):
    site = deploy()
    leave([Message(raw(WEB), "m1"), Message(raw(WEB), "m2")], unacknowledged)
    record = partial(intake.record, site.store)
    with pytest.raises(Unavailable, match="no fleet"):
        take_queued_messages(site.store.redis, site.namespace, record)
    site.apply(cluster())
    take_queued_messages(site.store.redis, site.namespace, record)
    site.up()
    assert [site.outcome(id_).code for id_ in ("m1", "m2")] == ["ok", "ok"]
    assert len(site.hosts_of()) == 2
