"""oslo.messaging's options and transports. Importing it is slow, so commands avoid this module."""

import os
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import oslo_messaging
from oslo_config import cfg
from oslo_messaging import opts
from oslo_messaging._drivers import common, impl_rabbit

from autoscaler.config.settings import Settings
from autoscaler.model.errors import ConfigError
from autoscaler.transport.rabbit.brokers import amqp_url, is_standalone

T = TypeVar("T")

_RABBIT = "oslo_messaging_rabbit"
_RABBIT_DEFAULTS = {
    # RabbitMQ 4.3 refuses the transient queues that are declared without both of these.
    "rabbit_quorum_queue": True,
    "rabbit_transient_quorum_queue": True,
    # A frozen filter worker keeps one request from the others, until its heartbeat is missed.
    "rabbit_qos_prefetch_count": 1,
    "heartbeat_timeout_threshold": 10,
    "kombu_reconnect_delay": 0.1,
    "rabbit_retry_backoff": 0,
    "rabbit_interval_max": 1,
    # An answer for a worker that has gone must not hold up the next request.
    "kombu_missing_consumer_retry_timeout": 1,
}
_registering = threading.Lock()


def _host_url(_: object, url: Any, host: Any, **_defaults: str) -> str:
    hostname = host.hostname or "localhost"
    return amqp_url(hostname, host.port, host.username, host.password, url.virtual_host)


# The driver's own version breaks on a `/` in a password, and skips our checks of TLS.
impl_rabbit.Connection._transform_transport_url = _host_url


def configure(settings: Settings) -> Any:
    """Registers the options with our defaults. Returns RabbitMQ's, with the URL's overrides."""
    conf = settings.conf
    with _registering:
        for group, options in opts.list_opts():
            conf.register_opts(options, group=group)
            for option in options:
                _check(conf, group, option.dest)
        for name, value in _RABBIT_DEFAULTS.items():
            conf.set_default(name, value, group=_RABBIT)
        conf.set_default("control_exchange", f"{settings.namespace}.outcomes")
        conf.set_default(
            "topics", [f"{settings.namespace}.outcomes"], "oslo_messaging_notifications"
        )
    try:
        url = oslo_messaging.TransportURL.parse(conf, url_of(settings))
        rabbit = common.ConfigOptsProxy(conf, url, _RABBIT)[_RABBIT]
    except (cfg.Error, ValueError):
        raise ConfigError(f"after its ?, transport_url takes only options of [{_RABBIT}]") from None
    for name in "ssl_ca_file", "ssl_cert_file", "ssl_key_file":
        if rabbit.ssl and rabbit[name] and not os.access(rabbit[name], os.R_OK):
            raise ConfigError(f"[{_RABBIT}] {name}: cannot read {rabbit[name]}")
    return rabbit


def _check(conf: cfg.ConfigOpts, group: str | None, name: str) -> None:
    # oslo.config converts a value on first use, which would be deep inside a retry loop.
    try:
        (conf[group] if group else conf)[name]
    except (cfg.Error, ValueError):
        raise ConfigError(
            f"[{group or 'DEFAULT'}] {name} has a value that oslo.messaging does not accept"
        ) from None


def url_of(settings: Settings) -> str:
    return "fake://" if is_standalone(settings) else settings.transport_url


def connection_options(settings: Settings) -> dict[str, Any]:
    """How to log in, as arguments of a kombu connection."""
    rabbit = configure(settings)
    tls = {
        "ca_certs": rabbit.ssl_ca_file or None,
        "certfile": rabbit.ssl_cert_file or None,
        "keyfile": rabbit.ssl_key_file or None,
    }
    for bound in "tls_minimum_version", "tls_maximum_version":
        if version := rabbit.get(bound) if bound in rabbit else None:
            tls[bound] = ssl.TLSVersion[f"TLSv{version.replace('.', '_')}"]
    return {"ssl": rabbit.ssl and tls, "login_method": rabbit.rabbit_login_method}


def in_background(work: Callable[[], T]) -> Future[T]:
    """While the broker is away oslo.messaging ignores timeouts, so we wait on a thread instead.

    It is a daemon: a pool's threads would keep the process from exiting.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="bus", daemon=True).start()
    return future
