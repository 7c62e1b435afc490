import re
from pathlib import Path

import pytest
from oslo_messaging import TransportURL, opts

from autoscaler.config import load, locate
from autoscaler.config.grants import DriverGrant
from autoscaler.config.load import load_settings
from autoscaler.config.locate import default_state_dir
from autoscaler.config.section import options_of
from autoscaler.config.settings import Receiver, SecretFile
from autoscaler.drivers.exec import ExecDriver
from autoscaler.drivers.load import load_drivers
from autoscaler.drivers.process import ProcessDriver
from autoscaler.integrations.endpoint import Endpoint
from autoscaler.model.errors import ConfigError
from autoscaler.transport.rabbit.oslo import load_conf

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "etc/autoscaler.conf"
BROKER = "[DEFAULT]\ntransport_url = rabbit://u:hunter2@mq/\n"
LEAST = BROKER + "[redis]\nurl = redis://:hunter2@db/0\n"
EXEC = LEAST + "[driver:lab]\ntype = exec\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        path = tmp_path / "test.conf"
        path.write_bytes(text.encode(encoding))
        return load_settings(path)

    return read


def test_values_are_typed(read):
    settings = read(
        LEAST + "[worker]\nlease_ttl = 0.25\nmax_attempts = 5\n"
        "[blazar:physical:host]\nblazar_owner = lease:owner\n[api]\nbind = [::1]:80\ntoken =\n"
    )
    assert (settings.worker.lease_ttl, settings.worker.max_attempts) == (0.25, 5)
    assert settings.pools.blazar_owner == "lease:owner"
    assert settings.api.bind == ("::1", 80)
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("line", "has_broker"),
    [
        ("", False),
        ("transport_url =", False),
        ("transport_url = redis://db/0", False),
        ("transport_url = rabbit://mq/", True),
    ],
)
def test_the_broker_is_optional(read, line, has_broker):
    assert read(f"[DEFAULT]\n{line}\n[redis]\nurl = redis://db").has_broker is has_broker


@pytest.mark.parametrize("url", ["", "url = rediss://:secret@/2"])
def test_sentinels_stand_in_for_the_host(read, url):
    redis = read(f"{BROKER}[redis]\nsentinels = a:1, [::1]:2\nservice_name = main\n{url}").redis
    assert redis.sentinels == (("a", 1), ("::1", 2))
    assert redis.url == (url.removeprefix("url = ") or "redis://")


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \n\t"),
        lambda text: text.replace("worker", "Worker").replace("lease_ttl", "LEASE_TTL"),
        lambda text: text.replace("DEFAULT", "default"),
        lambda text: text.replace("= 7", ': "7.0"'),
    ],
    ids=["bom", "crlf", "cr", "indented", "upper", "lower", "quoted"],
)
def test_a_file_as_people_save_it(read, retype):
    settings = read(retype(LEAST + "[worker]\nlease_ttl = 7\n"))
    assert settings.worker.lease_ttl == 7
    assert TransportURL.parse(load_conf(settings)).hosts[0].hostname == "mq"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BROKER, r"\[redis\] url is required"),
        (LEAST.replace("@mq", "@"), r"line 2: \[DEFAULT\] transport_url must be rabbit://"),
        (LEAST.replace("@mq", "@mq,"), "transport_url must be"),
        (LEAST.replace("rabbit", "amqp"), "transport_url must be"),
        (LEAST.replace("u:hunter2", "u:12/hunter2"), "transport_url must be.*percent-encoded"),
        (LEAST.replace("@db", "@"), "url is required, with a host"),
        (LEAST.replace("@db", "@db:port"), "url must be"),
        (LEAST.replace("/0", "/zero"), "url must be"),
        (LEAST.replace("url = redis", "url redis"), "line 4: expected"),
        (LEAST + "hunter2", "line 5: expected"),
        (LEAST + "sentinel_password hunter2==", "line 5: expected"),
        ("token = hunter2\n" + LEAST, "line 1: expected"),
        (LEAST + "[redis]\nURL = redis://b", r"line 6: \[redis\] url is already set on line 4"),
        (LEAST + "sentinels = a:1", "service_name is required"),
        (LEAST + "sentinels = a", "sentinels must be HOST:PORT"),
        (LEAST + "service_name = main", "sentinels is required"),
        (LEAST + "[workers]", r"\[workers\] is no section; there are .*worker"),
        (LEAST + "[worker]\nlease = 1", r"\[worker\] lease is no option.*lease_ttl"),
        (LEAST + "[DEFAULT]\nconf = 1", "conf is no option"),
        (LEAST + "[DEFAULT]\nnamespace = a:b", "namespace must be .* letters, digits"),
        (LEAST + "[DEFAULT]\nnamespace =", "namespace must be"),
        (LEAST + "[worker]\nlease_ttl = 0", "lease_ttl must be a number of seconds"),
        (LEAST + "[worker]\nlease_ttl = nan", "lease_ttl must be"),
        (LEAST + "[worker]\nlease_ttl = 5 # short", "a comment needs a line of its own"),
        (LEAST + "[worker]\nmax_attempts = 1.5", "max_attempts must be a whole number"),
        (LEAST + "[driver:]\ntype = noop", "is no section"),
        (LEAST + "[driver:lab]", r"\[driver:lab\] type is required"),
        (LEAST + "[driver:lab]\ntype = xen", "type must be an installed one: .*exec"),
        (LEAST + "[driver:noop]\ntype = exec", "type must be noop"),
        (EXEC, "command is required"),
        (EXEC + "command =", "command must be"),
        (EXEC + "command = x # lab", "a comment needs a line of its own"),
        (EXEC + "command = login 'hunter2", "command must be.*every quote closed"),
        (EXEC + "command = x\nstate_dir = /x", "state_dir is no option.*timeout"),
        (EXEC.replace("exec", "process") + "command = x\nstate_dir = x", "an absolute path"),
    ],
)
def test_an_error_names_the_cause_and_no_secret(read, text, message):
    with pytest.raises(ConfigError, match=rf"test\.conf.*{message}") as caught:
        load_drivers(read(text))
    assert "hunter2" not in str(caught.value)


def test_a_file_that_cannot_be_read(read, tmp_path):
    for encoding in ("utf-16", "utf-16-le"):
        with pytest.raises(ConfigError, match="not UTF-8"):
            read(LEAST, encoding)
    with pytest.raises(ConfigError, match="over 1 MiB"):
        read(LEAST + "#" * 2**20)
    with pytest.raises(ConfigError, match=r"absent\.conf: No such file"):
        load_settings(tmp_path / "absent.conf")


def test_oslo_messaging_reads_the_same_text(read, monkeypatch):
    monkeypatch.setenv("OS_DEFAULT__TRANSPORT_URL", "rabbit://elsewhere/")
    password = r"$namespace$$\$x"
    settings = read(
        LEAST.replace("hunter2@mq", f"{password}@mq,v:w@[::1]:1")
        + "[oslo_messaging_notifications]\ndriver = log\ndriver = noop\n"
        + "[DEFAULT]\nrpc_response_timeout = 9"
    )
    conf = load_conf(settings)
    assert conf.transport_url == settings.transport_url
    assert [host.password for host in TransportURL.parse(conf).hosts] == [password, "w"]
    assert conf.oslo_messaging_notifications.driver == ["log", "noop"]
    assert conf.rpc_response_timeout == 9
    assert {option.name for option in dict(opts.list_opts())[None]} <= {
        "transport_url",
        *load.OSLO_MESSAGING_OPTIONS,
    }


def test_oslo_messaging_takes_the_url_over_the_file_over_our_defaults(read):
    text = LEAST.replace("@mq/", "@mq/?rabbit_interval_max=7")
    options = "[oslo_messaging_rabbit]\nrabbit_interval_max = 5\nrabbit_retry_backoff = 5"
    rabbit = load_conf(read(text + options)).oslo_messaging_rabbit
    assert (rabbit.rabbit_interval_max, rabbit.rabbit_retry_backoff) == (7, 5)
    assert rabbit.rabbit_quorum_queue is True


def test_drivers_get_their_options(read):
    drivers = load_drivers(
        read(LEAST + '[Driver:Lab]\ntype = Exec\ntimeout = 1.5\ncommand = "/my bin/x" $HOME "a b"')
    )
    assert drivers["Lab"].command == ("/my bin/x", "$HOME", "a b")
    limits = {name: (driver.timeout, driver.concurrency) for name, driver in drivers.items()}
    assert limits == {"noop": (600, 0), "Lab": (1.5, 16)}


def test_the_order_in_which_files_are_found(tmp_path, monkeypatch):
    def write(path, namespace):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{LEAST}[DEFAULT]\nnamespace = {namespace}")
        return path

    monkeypatch.delenv("AUTOSCALER_CONFIG", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(locate, "SYSTEM_FILE", tmp_path / "system.conf")
    with pytest.raises(ConfigError, match=r"no configuration.*--config-file"):
        load_settings(None)
    write(default_state_dir() / "autoscaler.conf", "standalone")
    assert load_settings(None).namespace == "standalone"
    write(locate.SYSTEM_FILE, "system")
    assert load_settings(None).namespace == "system"
    monkeypatch.setenv("AUTOSCALER_CONFIG", str(write(tmp_path / "a", "variable")))
    assert load_settings(None).namespace == "variable"
    assert load_settings(write(tmp_path / "b", "flag")).namespace == "flag"


def test_the_sample_and_the_manual_list_every_option():
    sample = SAMPLE.read_text()
    pages = "configuration", "drivers"
    manual = "".join((ROOT / f"docs/reference/{page}.md").read_text() for page in pages)
    # The sample has no libvirt section.
    manual = re.sub(r"(?ms)^## `?libvirt.*?(?=^## )", "", manual)
    names = {"type", "transport_url", "namespace", "max_nodes_per_cluster"}
    fixed = (cls for _, cls in load.SECTIONS.values())
    for cls in (ExecDriver, ProcessDriver, DriverGrant, Receiver, SecretFile, Endpoint, *fixed):
        names |= options_of(cls).keys()
    assert set(re.findall(r"(?m)^#?(\w+) =", sample)) == names
    assert {name for name in names if f"\n| `{name}` |" not in manual} == set()
    for name, default in re.findall(r"(?m)^\| `(\w+)` \| `([^`]+)` \|", manual):
        assert name not in names or f"\n#{name} = {default}\n" in sample


def test_the_sample_shows_the_real_defaults(read):
    plain = load_settings(SAMPLE)
    spelt_out = read(re.sub(r"(?m)^#(?=\S)", "", SAMPLE.read_text()))
    for attribute in ("namespace", "max_nodes_per_cluster", *load.SECTIONS):
        assert getattr(spelt_out, attribute) == getattr(plain, attribute)
    drivers = load_drivers(spelt_out)
    assert drivers["lab"].timeout == ExecDriver.timeout
    assert drivers["lab"].concurrency == ExecDriver.concurrency
    assert drivers["local"].stop_timeout == ProcessDriver.stop_timeout
