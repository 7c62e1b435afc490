"""The least that a broker allows: a consumer that only acknowledges, and an RPC that only answers.

Each runs as a process of its own, as the services do.
"""

import sys
import threading
import time

import kombu
import oslo_messaging
from oslo_config import cfg

_TARGET = {"exchange": "floor", "topic": "floor"}


def _transport(url):
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[], default_config_dirs=[])
    quorum = "?rabbit_quorum_queue=true&rabbit_transient_quorum_queue=true"
    return oslo_messaging.get_rpc_transport(conf, url + quorum)


def client(url):
    caller = oslo_messaging.get_rpc_client(_transport(url), oslo_messaging.Target(**_TARGET))
    return lambda: caller.call({}, "echo", text="x" * 400)


class Echo:
    def echo(self, context, text):
        return text


def answer(url):
    target = oslo_messaging.Target(**_TARGET, server="floor")
    oslo_messaging.get_rpc_server(_transport(url), target, [Echo()]).start()
    print("ready", flush=True)
    threading.Event().wait()


def acknowledge(url, queue, count):
    """Prints the seconds from the first message to the last."""
    times = []

    def on_message(message):
        message.ack()
        times.append(time.monotonic())

    queues = [kombu.Queue(queue, no_declare=True)]
    with (
        kombu.Connection(url) as connection,
        kombu.Consumer(connection, queues, on_message=on_message, prefetch_count=300),
    ):
        while len(times) < int(count):
            connection.drain_events(timeout=30)
    print(times[-1] - times[0])


if __name__ == "__main__":
    {"answer": answer, "acknowledge": acknowledge}[sys.argv[1]](*sys.argv[2:])
