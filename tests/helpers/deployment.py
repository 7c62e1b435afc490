"""A deployment for one test: a configuration, real service processes, and a plain AMQP client."""

import json
import os
import secrets
import subprocess
import sys

import amqp
import redis

from autoscaler.config.load import load_settings
from autoscaler.model.actions import Status
from autoscaler.operations.fleet import apply_files
from autoscaler.store.store import Store
from tests.helpers.fleets import fleet
from tests.helpers.lab import Lab
from tests.helpers.servers import LOOPBACK, wait_for


def write_config(path, sections):
    lines = []
    for name, options in sections.items():
        lines += [f"[{name}]", *(f"{option} = {value}" for option, value in options.items())]
    path.write_text("\n".join(lines) + "\n")


def has_started(process):
    ready = "consuming alarms" if process.service == "worker" else "filter worker started"
    return ready in process.log.read_text()


class Deployment:
    """`sections` add to the configuration, and other keywords to its `[worker]` section."""

    def __init__(self, folder, redis_server, rabbit_server, namespace, sections=None, **worker):
        self.folder, self.namespace, self.rabbit = folder, namespace, rabbit_server
        folder.mkdir(exist_ok=True)
        self.lab = Lab(folder / "lab")
        config = {
            "DEFAULT": {"transport_url": rabbit_server.transport_url, "namespace": namespace},
            "redis": {"url": redis_server.url},
            "worker": worker,
            "driver:lab": {"type": "exec", "command": self.lab.command, "timeout": 60},
        }
        for name, options in (sections or {}).items():
            config[name] = config.get(name, {}) | options
        self.config = folder / "autoscaler.conf"
        write_config(self.config, config)
        self.settings = load_settings(self.config)
        self.store = Store(self.settings)
        self.redis = redis.Redis.from_url(redis_server.url, decode_responses=True)
        self.command = [sys.executable, "-m", "autoscaler", "--config-file", str(self.config)]
        self.processes = []
        # (cluster, id) of each alarm that the broker has confirmed.
        self.published = []

    def start(self, service, **environment):
        log = self.folder / f"{service}-{len(self.processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*self.command, service], stdout=output, stderr=output, env=os.environ | environment
            )
        process.log, process.service = log, service
        self.processes.append(process)
        return process

    def up(self, workers=1, filter_workers=1):
        started = [self.start("worker") for _ in range(workers)]
        started += [self.start("filter-worker") for _ in range(filter_workers)]
        for process in started:
            wait_for(lambda p=process: has_started(p) or p.poll() is not None, 60)
            assert process.poll() is None, process.log.read_text()
        return self

    def alive(self, service):
        return [p for p in self.processes if p.service == service and p.poll() is None]

    def close(self):
        self.lab.lift()
        for process in self.processes:
            process.kill()
            process.wait()
        self.store.redis.close()
        self.redis.close()

    def logs(self):
        return "".join(process.log.read_text() for process in self.processes)

    def cli(self, *arguments):
        words = [*self.command, *map(str, arguments)]
        return subprocess.run(words, capture_output=True, text=True, timeout=60, check=False)

    def rows(self, *arguments):
        done = self.cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def apply(self, *clusters, prune=False, **parts):
        path = self.folder / "fleet.json"
        path.write_text(json.dumps(fleet(*clusters, **parts)))
        apply_files(self.store, self.settings, [path], prune=prune)
        return self

    def publish(self, *bodies, **properties):
        """Sends bytes as they are and the rest as JSON, and waits until all are confirmed."""
        with amqp.Connection(f"{LOOPBACK}:{self.rabbit.port}", read_timeout=20) as connection:
            channel, confirmed, unconfirmed = connection.channel(), [], set()

            def on_ack(tag, multiple):
                done = {n for n in unconfirmed if n <= tag} if multiple else {tag}
                unconfirmed.difference_update(done)
                confirmed.extend(bodies[n - 1] for n in done)

            def on_nack(_tag, _multiple):
                raise ConnectionError("the broker refused a message")

            channel.events["basic_ack"].add(on_ack)
            channel.events["basic_nack"].add(on_nack)
            channel.confirm_select()
            try:
                for number, body in enumerate(bodies, start=1):
                    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
                    message = amqp.Message(raw, delivery_mode=2, **properties)
                    # Without `mandatory`, a message that reached no queue is confirmed too.
                    channel.basic_publish(message, "", f"{self.namespace}.alarms", mandatory=True)
                    unconfirmed.add(number)
                    while len(unconfirmed) >= 500 or (number == len(bodies) and unconfirmed):
                        connection.drain_events(timeout=20)
            finally:
                named = [each for each in confirmed if isinstance(each, dict) and "id" in each]
                self.published += [
                    (each["cluster"], each["id"]) for each in named if "metric" not in each
                ]

    def send(self, action="scale_out", cluster="web", **fields):
        body = {"cluster": cluster, "action": action, "id": secrets.token_hex(6), **fields}
        self.publish(body)
        return body["id"]

    def action(self, message_id, cluster="web"):
        id_ = self.store.inbox.action_id(cluster, message_id)
        return id_ and self.store.history.find(id_, [cluster])

    def outcome(self, message_id, cluster="web", timeout=30):
        def finished():
            action = self.action(message_id, cluster)
            return action if action and action.status is not Status.PENDING else None

        return wait_for(finished, timeout)

    def scale(self, action="scale_out", cluster="web", **fields):
        return self.outcome(self.send(action, cluster, **fields), cluster)

    def history(self, cluster="web"):
        return self.store.history.of(cluster)

    def nodes(self, cluster="web"):
        return list(self.store.clusters.read(cluster).nodes.values())

    def hosts_of(self, cluster="web"):
        """Where the driver's own machines are."""
        return sorted(machine["host"] for machine in self.lab.machines(cluster=cluster))
