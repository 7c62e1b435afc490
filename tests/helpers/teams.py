"""A deployment that two projects share, and clients that hold its tokens."""

import http.client
import json
import secrets
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

from autoscaler.model.access import Role
from autoscaler.operations.audit import ListAudit
from autoscaler.operations.clusters import ListClusters
from autoscaler.operations.nodes import ListNodes
from autoscaler.operations.tokens import CreateToken
from tests.helpers.api import Api
from tests.helpers.deployment import NO_BROKER, Deployment
from tests.helpers.fleets import cluster, host
from tests.helpers.servers import wait_for

# The clusters of the projects `shop` and `research`.
SHOP, RESEARCH = "checkout", "genomes"
PASSWORD, CONNECTION = "password-91c4e7", "ssh://connection-5d20ab"
HOSTS = [host(name, 1000, connection=CONNECTION) for name in ("h1", "h2")]
GRANTS = {"driver:lab": {"projects": "shop, research"}}
# A driver that can discover hosts, if its optional library is installed.
_KVM = {"type": "libvirt", "connections": "test:///default"}
DISCOVERABLE = {"driver:kvm": _KVM} if find_spec("libvirt") else {}


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any
    raw: bytes

    @property
    def text(self):
        """All that the caller was told."""
        return f"{self.headers}{self.raw.decode(errors='replace')}"


class Client:
    def __init__(self, address, secret=None, name=None):
        self.address, self.secret, self.name = address, secret, name

    def ask(self, method, path, body=None, headers=None):
        own = {"Authorization": f"Bearer {self.secret}"} if self.secret else {}
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(self.address, timeout=40)) as connection:
            connection.request(method, path, body, own | (headers or {}))
            response = connection.getresponse()
            raw = response.read()
        is_json = "json" in response.headers["Content-Type"]
        body = json.loads(raw) if is_json else raw.decode()
        return Reply(response.status, body, response.headers, raw)

    def get(self, path):
        reply = self.ask("GET", path)
        assert reply.status == 200, reply.body
        return reply.body

    def post(self, path, body=None, headers=None):
        return self.ask("POST", path, body, headers)

    def put_fleet(self, *clusters, query="", headers=None, **parts):
        return self.ask("PUT", f"/v1/fleet{query}", {"clusters": clusters, **parts}, headers)

    def follow(self, reply):
        """Returns the action of a request that was queued, once it has ended."""
        assert reply.status == 202, reply.body
        return self.get(f"{reply.headers['Location']}?wait=30")


def client_of(api, role, project=None, **options):
    """Makes a token with a name of its own."""
    name = f"{project or 'all'}-{role}-{secrets.token_hex(3)}"
    made = api.site.run(CreateToken(name, Role(role), project, **options))
    return Client(api.address, made["token"], name)


def shop(*policies, name=SHOP, **fields):
    fields = {"profile": {"options": {"user_data": PASSWORD}}, "max_size": 100} | fields
    return cluster(name, *policies, **{"project_id": "shop"} | fields)


def research(*policies, name=RESEARCH, **fields):
    return shop(*policies, name=name, project_id="research", **fields)


@contextmanager
def shared(folder, redis, rabbit=NO_BROKER, sections=None, worker=None, **options):
    """Yields an `Api` whose services run, on a fleet with one cluster of each project."""

    def make(redis, rabbit, **given):
        return Deployment(folder, redis, rabbit, f"teams{secrets.token_hex(4)}", **given)

    api = Api(make, redis, rabbit, worker, GRANTS | (sections or {}), **options)
    try:
        api.site.apply(shop(), research(), hosts=HOSTS).up()
        yield api.start() if rabbit else api
    finally:
        api.site.close()
    assert "Traceback" not in api.site.logs()


def at_rest(site):
    """Waits until no action is unfinished, and returns the nodes."""
    wait_for(lambda: not any(row["pending"] for row in site.run(ListClusters())))
    wait_for(lambda: all(row["status"] == "active" for row in site.run(ListNodes())))
    return site.run(ListNodes())


@contextmanager
def audited(site):
    """Yields a list, which on leaving holds the new entries of the audit log, oldest first."""
    before, new = {row["id"] for row in site.run(ListAudit(limit=1))}, []
    yield new
    for row in site.run(ListAudit(limit=1000)):
        if row["id"] in before:
            break
        new.insert(0, row)
