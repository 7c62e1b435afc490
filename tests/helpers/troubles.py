"""A running deployment in which several things are wrong at once."""

from autoscaler.operations.clusters import ListClusters, Pause, Resume
from autoscaler.operations.nodes import ListNodes
from tests.helpers.fleets import cluster, host
from tests.helpers.servers import wait_for

AWAY = "<i>h1</i>"


def troubled(site):
    """Returns a function that ends the troubles.

    `calm` is well, the node of `sick` is unhealthy, and the record of `torn` is damaged. The only
    host of `web` is unreachable, so it cannot reach its raised minimum either.
    """
    kinds = {"calm": "kvm", "sick": "xen", "web": "esxi", "torn": "kvm"}
    hosts = [host(AWAY, hypervisor="esxi"), host("h2", hypervisor="xen"), host("h3")]

    def apply(web):
        sizes = {"calm": 1, "sick": 1, "web": web, "torn": 0}
        clusters = (cluster(n, min_size=sizes[n], profile={"hypervisor": kinds[n]}) for n in kinds)
        site.apply(*clusters, hosts=hosts)

    def codes():
        rows = site.run(ListClusters())
        return [each["code"] for row in rows for each in row["conditions"]]

    site.config.write_text(
        site.config.read_text().replace(
            "[worker]", "[worker]\nreconcile_interval = 0.5\nbackoff_initial = 1"
        )
    )
    apply(web=1)
    site.up()
    wait_for(lambda: [row["status"] for row in site.run(ListNodes())] == ["active"] * 3)
    site.lab.rule("list", "unreachable", on=AWAY)
    site.lab.rule("list", "unhealthy", on="h2")
    wait_for(lambda: codes() == ["nodes_unhealthy", "host_unreachable"])
    apply(web=2)
    wait_for(lambda: "below_min" in codes())
    # Each further try would add a node to the size for a moment.
    site.run(Pause("web"))
    wait_for(lambda: not site.store.clusters.read("web").actions)
    key = site.store.redis.key("cluster", "torn")
    state = site.redis.hget(key, "state")

    def all_show():
        # A step that was under way may write over the damage.
        site.redis.hset(key, "state", "{")
        return site.store.clusters.fault("torn") and len(codes()) == 5

    wait_for(all_show)

    def mend():
        site.redis.hset(key, "state", state)
        apply(web=1)
        site.lab.lift()
        site.run(Resume("web"))

    return mend
