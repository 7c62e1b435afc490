"""Every command prints the same, and exits alike, on the machine and through `--url`.

One script runs on two deployments that start out alike.
"""

import getpass
import json
import re
import shlex
from contextlib import ExitStack, chdir

import pytest
from click.testing import CliRunner

from autoscaler.cli.main import main
from autoscaler.model.access import Role
from autoscaler.model.alarms import Message
from autoscaler.operations.tokens import CreateToken
from autoscaler.transport import intake
from tests.helpers.cli import refusal
from tests.helpers.fleets import cluster, host, scaling
from tests.helpers.forecasts import predictive
from tests.helpers.ports import LOOPBACK, free_port
from tests.helpers.scenarios import imaged, rolling
from tests.helpers.servers import wait_for
from tests.helpers.teams import DISCOVERABLE, at_rest, shared

# These run on the machine where they are typed, whatever the address.
LOCAL = {"demo", "standalone", "serve", "worker", "filter-worker", "api", "simulate"}
ACTOR = "the-laptop"
GROUP = {"name": "apart", "type": "affinity", "properties": {"servergroup": {"name": "größe"}}}
FILES = {
    "wirte.json": {"hosts": [host("xen/1ü", hypervisor="xen")]},
    "größe/web.json": {
        "clusters": [
            cluster("web", {"name": "grow", "file": "régle.json"}),
            cluster("far", GROUP, profile={"hypervisor": "esxi"}),
        ]
    },
    "größe/régle.json": {k: v for k, v in scaling(cooldown=3000).items() if k != "name"},
    "lost.json": {"clusters": [cluster("web", {"name": "grow", "file": "absent.json"})]},
    "wrong.json": {"clusters": [cluster("web", driver="lap")]},
    "noisy.json": {"clusters": [cluster(f"c{n}", GROUP) for n in range(80)]},
    "empty.json": "",
    "ahead.json": {"clusters": [cluster("ahead", predictive(mode="observe", max_age=3000))]},
    **{
        f"v{n}.json": {"clusters": [imaged(f"v{n}", rolling(bake=0), min_size=1) | {"name": "app"}]}
        for n in (1, 2)
    },
}
FLEET = "wirte.json größe/web.json"


def put_machines(site):
    # Else the first listing may record a machine before the `adopt` that has marked it does.
    wait_for(lambda: site.store.clusters.read("web").state.listing.good_at)
    for number in 1, 2, 3:
        where = "h1" if number < 3 else "elsewhere"
        machine = {"id": f"m{number}", "name": f"alt-{number}/ü", "host": where}
        site.lab.put(machine | {"created_at": 1e9 + number, "metadata": {"team": "ü"}})


def hold_a_create(site):
    site.lab.rule("create", "hold")
    site.send("resize", size=5, id="held")
    wait_for(lambda: any(e["event"] == "start" for e in site.lab.ledger(does=["hold"])))


def lift(site):
    site.lab.lift()
    at_rest(site)


def await_release(site):
    def done():
        record = site.store.clusters.read("app")
        return record.nodes.size and not (
            record.outdated or record.actions or record.nodes.changing
        )

    wait_for(done)


def add_letters(site):
    intake.record(site.store, [Message("größe".encode()), Message(b"\xff", defect="it is cut")])


def await_letters(site):
    wait_for(lambda: site.store.inbox.dead_letter_count() == 2)


# Each is an exit status with a command, or a step that the test takes on both deployments.
SCRIPT = [
    (0, f"validate {FLEET}"),
    (0, f"validate {FLEET} --json"),
    (0, "validate noisy.json"),
    (2, "validate empty.json"),
    (2, "validate wrong.json"),
    (2, "apply lost.json"),
    (2, "apply absent.json"),
    (0, f"apply {FLEET} --dry-run --prune"),
    (0, f"apply {FLEET}"),
    (0, f"apply {FLEET} --json"),
    (0, "export"),
    (0 if DISCOVERABLE else 2, "discover kvm"),
    (1, "discover lab"),
    (2, "discover 'no/such ü'"),
    put_machines,
    (0, "adopt web alt-1/ü --dry-run"),
    (0, "adopt web m1 --json"),
    (0, "adopt web --match team=ü"),
    (2, "adopt web"),
    (0, "protect web alt-1/ü"),
    (2, "protect web .."),
    (2, "protect web ''"),
    (0, "nodes"),
    (0, "nodes web --host h1 --json"),
    (2, "nodes 'wéb?x=%2F#'"),
    (2, "nodes ''"),
    (0, "hosts"),
    (0, "hosts --json"),
    (0, "projects"),
    (0, "projects --json"),
    (0, "capacity"),
    (0, "capacity web --json"),
    (2, "capacity nowhere"),
    (1, "drain h1 --dry-run"),
    (1, "drain h1 --wait --id move"),
    (0, "drain xen/1ü --json"),
    (2, "drain nowhere"),
    (0, "undrain h1 --dry-run"),
    (0, "undrain xen/1ü"),
    (0, "unprotect web m1"),
    (0, "forget web m3 --json"),
    (2, "forget web m9"),
    (0, "scale-in web --node m1 --dry-run"),
    (0, "replace web --node m1 --wait"),
    (0, "replace web --outdated --dry-run --json"),
    (0, "scale-out web --count 1 --id 'één/1' --reason 'größe' --wait"),
    (0, "scale-out web --id 'één/1'"),
    (0, "scale-out web --id 'één/1' --wait"),
    (1, "scale-out web --wait --id cool"),
    (1, "scale-out far --wait"),
    (2, "scale-out nowhere"),
    (2, f"scale-out web --id {'x' * 300}"),
    (0, "explain 'één/1'"),
    (0, "explain cool --json"),
    (2, "explain nothing"),
    (2, "explain ''"),
    (0, "cooldowns"),
    (0, "cooldowns --clear web"),
    (0, "cooldowns --json"),
    (0, "scale-in web --force --wait --json"),
    (0, "resize web 2 --json"),
    at_rest,
    (0, "measure web cpu 1e-3"),
    at_rest,
    (0, "measure web cpu 87 --dry-run"),
    hold_a_create,
    (0, "cancel held"),
    lift,
    (1, "cancel held --dry-run"),
    (0, "pause web --reason ' größe ' --only scale-in --for 3000"),
    (0, "status web"),
    (0, "status web --json"),
    (2, "status ''"),
    (2, "status w\udcffb"),
    (0, "resume web"),
    (0, "resume web"),
    (0, "history web"),
    (0, "history web --status rejected --limit 1 --json"),
    (0, "apply v1.json"),
    await_release,
    (0, "apply v2.json --dry-run"),
    (0, "apply v2.json"),
    await_release,
    (0, "revisions app"),
    (0, "revisions app --json"),
    (2, "revisions nowhere"),
    (1, "rollback web"),
    (2, "rollback app --to 9"),
    (0, "rollback app --dry-run --json"),
    (0, "rollback app --wait"),
    await_release,
    (0, "apply v1.json"),
    (2, "forecast web"),
    (2, "forecast nowhere"),
    (0, "apply ahead.json"),
    (0, "forecast ahead"),
    (0, "forecast ahead --json"),
    (0, "webhook-url web scale-out"),
    (2, "webhook-url web sideways"),
    add_letters,
    (0, "alarms --cluster web"),
    (0, "dead-letters"),
    (1, "doctor --mend"),
    (1, "doctor --json"),
    (1, "dead-letters --replay"),
    await_letters,
    (0, "dead-letters --purge --json"),
    (2, "dead-letters 1-0 2-0"),
    (0, "tokens create ci --role Operator --project größe --expires 3000"),
    (1, "tokens create ci --role viewer --json"),
    (2, "tokens create 'c i' --role viewer"),
    (0, "tokens list"),
    (0, "tokens revoke ci"),
    (2, "tokens revoke ci"),
    (0, "backup größe/saved.json"),
    (2, "backup absent/saved.json"),
    (2, "restore größe/saved.json"),
    (2, "restore größe/web.json --replace"),
    (2, "restore empty.json --replace"),
    (0, "restore größe/saved.json --replace --tokens"),
    (0, "migrate"),
    (0, "audit --limit 12"),
    (0, "audit --cluster web --json"),
]
_VARYING = [
    # Which states a wait sees depends on when it looks.
    (r"(?m)^(\w+ \[[#-]+\] \S+ )?(queued:|running:|sent;) .*\n", ""),
    # HTTP carries no bytes that are not UTF-8.
    (r"\\udcff", "?"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+Z)?", "TIME"),
    (r"\d+ (min|s)\b( \d+ s\b)?|(?<=\"seconds_left\": )\d+", "DURATION"),
    (r"\d{13}-\d+|[0-9a-f]{8,}", "ID"),
    (rf"{LOOPBACK}:\d+", "ADDRESS"),
    (rf"cli:{getpass.getuser()}|{ACTOR}", "ACTOR"),
    # A table's columns are as wide as their actors.
    (r" {2,}", "  "),
]


def plain(text, site):
    text = text.replace(str(site.folder), "FOLDER")
    for pattern, name in _VARYING:
        text = re.sub(pattern, name, text)
    return text


def transcript(api, remote):
    site = api.site
    for name, content in FILES.items():
        (site.folder / name).parent.mkdir(exist_ok=True)
        (site.folder / name).write_text(content and json.dumps(content, ensure_ascii=False))
    token = site.run(CreateToken(ACTOR, Role.ADMIN))["token"]
    aim = ["--url", f"http://{api.address}"] if remote else ["--config-file", str(site.config)]
    runner = CliRunner(env={"AUTOSCALER_TOKEN": token, "AUTOSCALER_CONFIG": "absent.conf"})
    for step in SCRIPT:
        if callable(step):
            step(site)
            continue
        with chdir(site.folder):
            done = runner.invoke(main, [*aim, *shlex.split(step[1])], catch_exceptions=False)
        yield step, (done.exit_code, plain(done.stdout, site), plain(done.stderr, site))


@pytest.fixture(scope="module")
def transcripts(tmp_path_factory, quick_redis):
    with ExitStack() as stack:
        folders = tmp_path_factory.mktemp("here"), tmp_path_factory.mktemp("there")
        apis = [stack.enter_context(shared(f, quick_redis, sections=DISCOVERABLE)) for f in folders]
        return list(zip(transcript(apis[0], False), transcript(apis[1], True), strict=True))


def commands(group=main):
    for name, each in group.commands.items():
        yield from (
            (f"{name} {sub}" for sub in commands(each)) if hasattr(each, "commands") else [name]
        )


@pytest.mark.parametrize("command", sorted(set(commands()) - LOCAL))
def test_a_command_does_the_same_through_the_api(transcripts, command):
    cases = [each for each in transcripts if f"{each[0][0][1]} ".startswith(f"{command} ")]
    assert cases, "the script has no case for it"
    for ((status, words), here), (_, there) in cases:
        assert there == here, words
        assert here[0] == status, (words, here)


@pytest.mark.parametrize("service", ["serve", "worker", "filter-worker", "api"])
def test_a_service_refuses_an_address(service):
    assert "takes no --url" in refusal(None, "--url", f"http://{LOOPBACK}:{free_port()}", service)


def test_a_missing_token_or_api_is_one_plain_line(monkeypatch):
    url = f"http://{LOOPBACK}:{free_port()}"
    monkeypatch.setenv("AUTOSCALER_URL", url)
    monkeypatch.delenv("AUTOSCALER_TOKEN", raising=False)
    assert "set AUTOSCALER_TOKEN" in refusal(None, "status")
    monkeypatch.setenv("AUTOSCALER_TOKEN", "ast_unknown")
    assert refusal(None, "status", status=1) == f"error: the API at {url} cannot be reached"
    assert "no password" in refusal(None, "--url", url.replace("//", "//me:secret@"), "status")
