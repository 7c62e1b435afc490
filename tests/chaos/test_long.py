"""The runs that take minutes. They print the figures of docs/explanation/faults.md."""

import itertools
import math
import os
import statistics
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import psutil
import pytest

from tests.chaos import drills, faults
from tests.chaos.groups import RabbitCluster
from tests.chaos.operator import Operator
from tests.chaos.site import LEASE_TTL, Site
from tests.chaos.traffic import calm, populate, traffic
from tests.helpers.fleets import cluster, scaling
from tests.helpers.servers import RabbitServer, RedisServer, wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

# The share of the random run to do.
SHARE = float(os.environ.get("AUTOSCALER_TEST_SHARE") or 1)
FAULTS, ALARMS, STORM = 200 * SHARE, 10_000 * SHARE, 100_000
# With fewer than 11, no cluster's name would begin with another's.
CLUSTERS = max(round(32 * SHARE), 12)
RECONCILE_INTERVAL = 5
MB = 10**6


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def rabbit(tmp_path):
    with RabbitServer(tmp_path / "rabbit") as server:
        yield server


def report(title, counts):
    print(f"{title}: {counts.total()} ({', '.join(f'{n} {k}' for k, n in counts.most_common())})")


def report_times(title, seconds, target):
    median, worst = statistics.median(seconds), max(seconds)
    verdict = f"target {target} s{'' if worst <= target else ', MISSED'}"
    print(f"{title}: median {median:.1f} s, worst {worst:.1f} s of {len(seconds)}; {verdict}")


def strike(site, rng):
    """One round: some faults at once, and then a calm. Returns their names."""
    chosen = [rng.choice(kinds) for chance, kinds in faults.TARGETS if rng.random() < chance]
    with ExitStack() as struck:
        for fault in chosen:
            struck.enter_context(fault(site, rng))
        time.sleep(rng.uniform(0.2, 2))
    time.sleep(rng.uniform(0.5, 2.5))
    return [fault.__name__ for fault in chosen]


def strike_until_done(site, rng):
    """Runs rounds, each of which also starts a fault that outlasts it. Returns their counts."""
    injected, lasting = Counter(), []
    kinds = itertools.cycle(rng.sample(faults.LASTING, len(faults.LASTING)))
    with ExitStack() as everything:
        while injected.total() < FAULTS or len(set(site.published)) < ALARMS:
            fault, struck = next(kinds), everything.enter_context(ExitStack())
            struck.enter_context(fault(site, rng))
            lasting.append((time.monotonic() + rng.uniform(0, 5 * RECONCILE_INTERVAL), struck))
            injected.update([fault.__name__, *strike(site, rng)])
            for end, struck in lasting:
                if end < time.monotonic():
                    struck.close()
    return injected


def time_recoveries(site, rng):
    recoveries = defaultdict(list)
    for fault, tries in (faults.kill_redis, 5), (faults.kill_rabbitmq, 3), (faults.kill_worker, 10):
        for _ in range(math.floor(tries * SHARE)):
            if fault is faults.kill_worker:
                recoveries[fault.__name__].append(drills.takeover(site, site.killed))
            else:
                recoveries[fault.__name__].append(drills.outage(site, fault(site, rng)))
            site.await_services()
    for name, seconds in recoveries.items():
        allowance = 5 if name == "kill_worker" else 10
        report_times(f"recovery from {name}", seconds, LEASE_TTL + allowance)


def test_many_faults_at_random(tmp_path, redis, rabbit, rng):
    # A cluster's history keeps 1,000 actions of each kind, and the checker needs all of them.
    with Site(tmp_path / "site", redis, rabbit, reconcile_interval=RECONCILE_INTERVAL) as site:
        clusters = populate(site, CLUSTERS)
        operator = Operator(site, clusters, rng)
        site.lab.rule("create", "slow", on=0.1)
        with traffic(site.up(workers=3, filter_workers=2), clusters, rng, rate=CLUSTERS):
            time_recoveries(site, rng)
            with operator.working():
                report("faults", strike_until_done(site, rng))
        report("commands", operator.succeeded)
        report("commands that were refused or met a fault", operator.failed)

        site.await_services()
        operator.undrain_all()
        calm(site, clusters)
        # A probe's create whose worker was killed may still run for its timeout of 600 s.
        site.settle(timeout=700)
        operator.check_machines()
        # The last measurement is too old by now.
        calm(site, clusters)
        report("commands to end conditions", operator.end_conditions(timeout=120))
        site.settle()

        history = site.actions()
        actions = [action for action in history if action.request.id]
        scaled = sum(bool(action.change) for action in actions)
        report("alarms", Counter(action.code.value for action in actions))
        report("other history", Counter(a.request.action for a in history if not a.request.id))
        calls = [call for call in site.lab.ledger(event="start") if "does" in call]
        report("driver calls", Counter(call["verb"] for call in calls))
        report("rules met", Counter(f"{c['verb']} {does}" for c in calls for does in c["does"]))
        duplicates = site.store.inbox.counts()["duplicate"]
        print(f"{scaled} alarms changed a size; {duplicates} duplicates were dropped")
        assert scaled > ALARMS / 5
        commands = {"drain", "undrain", "adopt", "protect", "unprotect", "cancel"}
        # In a short run, each try of a command may meet a fault.
        assert SHARE < 1 or commands <= operator.succeeded.keys()


def test_rabbitmq_cluster_loses_the_leader_of_the_queue(tmp_path, redis, rng):
    with RabbitCluster(tmp_path) as rabbit, Site(tmp_path / "site", redis, rabbit) as site:
        clusters, seconds = populate(site, 16), []
        with traffic(site.up(workers=2, filter_workers=2), clusters, rng, rate=15):
            for message in "123":
                body = {"cluster": "after", "action": "scale_out", "id": message}
                with faults.down(rabbit.leader(f"{site.namespace}.alarms")):
                    struck = time.monotonic()
                    wait_for(lambda b=body: site.confirms(b), 60)
                    assert site.outcome(message, "after", 90).code == "ok"
                    seconds.append(time.monotonic() - struck)
                # Not sooner: a queue counts the consumers of a lost node until that returns.
                site.await_services()
        report_times("scaling on the two nodes that are left", seconds, LEASE_TTL + 10)
        site.settle()
        report("alarms", Counter(a.code.value for a in site.actions() if a.request.id))


def test_storm_at_a_cluster_whose_create_hangs(tmp_path, redis, rabbit, rng):
    with Site(tmp_path / "site", redis, rabbit, lease_ttl=15) as site:
        clusters = populate(site, 4, driver="lab")
        site.apply(cluster("stormy", scaling(cooldown=3600)), hosts=[]).up()
        worker = psutil.Process(site.alive("worker")[0].pid)
        waiting = site.settings.worker.max_pending

        def memory():
            return worker.memory_info().rss, redis.call("INFO", "memory")["used_memory"]

        def taken():
            return site.store.clusters.read("stormy").state.actions_seen

        with site.lab.ruling("create", "hold", cluster="stormy"):
            site.send(cluster="stormy")
            wait_for(lambda: site.creating("stormy"))
            samples, started = [memory()], time.monotonic()
            with traffic(site, clusters, rng, rate=5):
                for first in range(0, STORM, 2000):
                    alarm = {"cluster": "stormy", "action": "scale_out"}
                    site.publish(*(alarm | {"id": str(n)} for n in range(first, first + 2000)))
                    samples.append(memory())
                while taken() < 1 + STORM:
                    samples.append(memory())
                    time.sleep(0.5)
                seconds = time.monotonic() - started
            samples.append(memory())
            others = [action for name in clusters for action in site.history(name)]
            assert len(site.store.clusters.read("stormy").actions) == 1 + waiting
            assert site.scale(cluster="after").code == "ok"
            assert site.hosts_of("stormy") == []

        rss, stored = zip(*samples, strict=True)
        delays = [a.finished_at - a.received_at for a in others if a.change and a.finished_at]
        print(f"{STORM} alarms drained in {seconds:.0f} s")
        print(f"meanwhile {len(delays)} others scaled, median {statistics.median(delays):.2f} s")
        early = rss[len(rss) // 5]
        print(f"worker: {rss[0] / MB:.0f} MB, then {early / MB:.0f}, at most {max(rss) / MB:.0f}")
        assert max(rss) - early < 10 * MB

        with_ids = memory()[1]
        site.redis.delete(*site.redis.keys(f"{site.namespace}:seen:stormy:*"))
        ids, growth = with_ids - memory()[1], max(stored) - stored[0]
        print(f"Redis: at most {growth / MB:.1f} MB more, of which the ids are {ids / MB:.1f}")
        assert growth - ids < 10 * MB

        # The history has kept only the end of the storm, so there the count stands in for it.
        site.settle(lost_writes=True)
        assert taken() == 1 + STORM
        assert len(site.hosts_of("stormy")) == 1
        assert [each for each in site.violations() if not each.startswith("stormy: ")] == []
