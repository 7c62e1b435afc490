"""The sample hook on a real HAProxy, alone and then with Prometheus and a worker."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from autoscaler.drivers.load import load_drivers
from tests.helpers.endpoint import Endpoint
from tests.helpers.fleets import cluster, policy
from tests.helpers.haproxy import NODE, Clients, HAProxy
from tests.helpers.prometheus import Prometheus
from tests.helpers.servers import wait_for

pytestmark = pytest.mark.slow

QUICK_CHECKS = "--options=downinter 100ms fastinter 100ms"


@pytest.fixture
def proxy(tmp_path_factory):
    # The path of a socket must be short.
    with HAProxy(tmp_path_factory.mktemp("lb")) as server:
        yield server


def tell(proxy, event, *options, **node):
    """What the hook complains of, which is empty if it succeeds."""
    request = json.dumps({"cluster": "web", "name": "web-1", "event": event} | node)
    words = [*proxy.hook, QUICK_CHECKS, *options]
    done = subprocess.run(words, input=request, capture_output=True, text=True, check=False)
    assert (bool(done.returncode), "Traceback" in done.stderr) == (bool(done.stderr), False)
    return done.stderr


def test_node_joins_once_it_is_up_and_leaves_once_it_is_idle(proxy):
    with Endpoint() as node, ThreadPoolExecutor() as pool:
        node.gate.clear()
        assert "is not up" in tell(proxy, "after_create", "--wait=0", address=node.address)
        assert proxy.get("/early")[0] == 503
        node.gate.set()
        for _ in range(2):
            assert tell(proxy, "after_create", "--wait=30", address=node.address) == ""
            assert proxy.get("/")[0] == 200

        node.gate.clear()
        under_way = pool.submit(proxy.get, "/long")
        wait_for(lambda: "/long" in [request.path for request in node.requests])
        assert "still has sessions" in tell(proxy, "before_delete", "--wait=0")
        assert proxy.get("/late")[0] == 503
        node.gate.set()
        assert under_way.result()[0] == 200

        for event in ("before_delete", "before_delete", "after_delete"):
            assert tell(proxy, event) == ""
        assert proxy.servers() == {}
        assert tell(proxy, "after_delete") == tell(proxy, "before_delete") == ""


def test_odd_text_is_refused_and_changes_nothing(proxy):
    with Endpoint() as node:
        bare = {"address": "127.0.0.1"}
        assert tell(proxy, "after_create", f"--port={node.server_port}", "--wait=30", **bare) == ""
        for fields, words in [
            ({"name": "two words; help"}, "the name"),
            ({"name": "a\nhelp"}, "the name"),
            ({"cluster": "web; help"}, "the backend"),
            ({"cluster": "other"}, "No such proxy"),
            ({"address": f"{node.address}; help"}, "the address"),
            ({"address": "[::1%a;help]:1"}, "the address"),
            ({"address": None}, "the address"),
            (bare, "--port"),
        ]:
            new = {"name": "web-2", "address": node.address} | fields
            assert words in tell(proxy, "after_create", **new)
        # An adopted node may have any name, and never joined.
        assert tell(proxy, "after_delete", name="web-1; help") == ""
        assert "JSON object" in tell(proxy, "sideways")
        assert [(name, row["status"]) for name, row in proxy.servers().items()] == [("web-1", "UP")]
    proxy.kill()
    assert "cannot talk to HAProxy" in tell(proxy, "before_delete")


@pytest.fixture
def prometheus(proxy, tmp_path):
    job = {"job_name": "haproxy", "static_configs": [{"targets": [proxy.metrics]}]}
    config = json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]})
    with Prometheus(tmp_path / "prometheus", {"prometheus.yml": config}) as server:
        yield server


@pytest.fixture
def site(deploy, proxy, prometheus, tmp_path):
    (tmp_path / "node.py").write_text(NODE)
    command = f"{sys.executable} -IS {tmp_path / 'node.py'} {{port}} {{name}}"
    sections = {
        "driver:local": {"type": "process", "command": command, "state_dir": tmp_path / "nodes"},
        "hook:haproxy": {"command": f"{' '.join(proxy.hook)} '{QUICK_CHECKS}'"},
        "source:prom": {"url": prometheus.url},
    }
    site = deploy(sections=sections)
    yield site
    site.close()
    load_drivers(site.settings)["local"].stop_all(site.namespace)


@pytest.fixture
def clients(proxy):
    clients = Clients(proxy)
    yield clients
    clients.set(0)


def test_cluster_follows_the_load_and_no_request_fails(site, proxy, prometheus, clients):
    query = "max_over_time(haproxy_backend_current_sessions{proxy='web'}[2s])"
    source = {"source": "prom", "query": query, "interval": 0.25, "stabilization": 2}
    load = policy("load", "target_tracking", metric="busy", kind="total", target=3, **source)
    balancer = policy("balancer", "hook", hook="haproxy", timeout=60)
    site.apply(cluster("web", load, balancer, driver="local", min_size=1)).up()

    def settles_at(size):
        wait_for(lambda: [node.status for node in site.nodes()] == ["active"] * size, 60)
        assert proxy.servers().keys() == {node.name for node in site.nodes()}

    def reading():
        return site.store.clusters.read("web").state.measurements["busy"]

    settles_at(1)
    clients.set(8)
    settles_at(3)
    wait_for(lambda: {name for _, name in clients.replies} >= proxy.servers().keys())

    prometheus.stop()
    clients.set(2)
    blind_since = wait_for(lambda: reading().value is None and reading().time)
    wait_for(lambda: reading().time > blind_since + source["stabilization"] + 0.5)
    assert (len(site.nodes()), site.history()[0].code) == (3, "no_value")

    prometheus.start()
    settles_at(1)
    so_far = len(clients.replies)
    wait_for(lambda: len(clients.replies) >= so_far + 4)
    clients.set(0)

    actions = sorted((each for each in site.history() if each.change), key=lambda a: a.number)
    grew = [action.change > 0 for action in actions]
    assert (grew, sum(max(a.change, 0) for a in actions)) == (sorted(grew, reverse=True), 3)
    assert {action.code for action in actions} == {"ok"}
    assert [reply for reply in clients.replies if reply[0] != 200] == []
