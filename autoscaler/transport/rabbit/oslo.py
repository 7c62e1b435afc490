"""Configures oslo.messaging. Importing it is slow, so commands avoid this module."""

import os
import ssl
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_messaging import opts

from autoscaler.config.settings import Settings
from autoscaler.model.errors import ConfigError
from autoscaler.transport.rabbit import overrides
from autoscaler.transport.rabbit.brokers import amqp_url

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


def _host_url(host: Any, vhost: str) -> str:
    return amqp_url(host.hostname or "localhost", host.port, host.username, host.password, vhost)


overrides.replace_host_urls(_host_url)


def load_conf(settings: Settings) -> cfg.ConfigOpts:
    """Returns oslo.messaging's checked options: our defaults, then the file, then the URL."""
    conf: cfg.ConfigOpts = overrides.oslo_conf(settings.sections.values())
    for group, options in opts.list_opts():
        conf.register_opts(options, group=group)
        for option in options:
            _check(conf, group, option.dest)
    for name, value in _RABBIT_DEFAULTS.items():
        conf.set_default(name, value, group=_RABBIT)
    outcomes = f"{settings.namespace}.outcomes"
    conf.set_default("control_exchange", outcomes)
    conf.set_default("topics", [outcomes], "oslo_messaging_notifications")
    try:
        for name, value in oslo_messaging.TransportURL.parse(conf, url_of(settings)).query.items():
            conf.set_override(name, value, group=_RABBIT)
    except (cfg.Error, ValueError):
        raise ConfigError(f"after its ?, transport_url takes only options of [{_RABBIT}]") from None
    rabbit = conf[_RABBIT]
    for name in "ssl_ca_file", "ssl_cert_file", "ssl_key_file":
        if rabbit.ssl and rabbit[name] and not os.access(rabbit[name], os.R_OK):
            raise ConfigError(f"[{_RABBIT}] {name}: cannot read {rabbit[name]}")
    return conf


def _check(conf: cfg.ConfigOpts, group: str | None, name: str) -> None:
    # oslo.config converts a value on first use, which would be deep inside a retry loop.
    try:
        (conf[group] if group else conf)[name]
    except (cfg.Error, ValueError):
        raise ConfigError(
            f"[{group or 'DEFAULT'}] {name} has a value that oslo.messaging does not accept"
        ) from None


def url_of(settings: Settings) -> str:
    # The notification driver `log` wants a transport too, and never uses it.
    return settings.transport_url if settings.has_broker else "fake://"


def connection_options(settings: Settings) -> dict[str, Any]:
    """Returns how to log in, as arguments of a kombu connection."""
    rabbit = load_conf(settings)[_RABBIT]
    tls = {
        "ca_certs": rabbit.ssl_ca_file or None,
        "certfile": rabbit.ssl_cert_file or None,
        "keyfile": rabbit.ssl_key_file or None,
    }
    for bound in "tls_minimum_version", "tls_maximum_version":
        if version := rabbit[bound]:
            tls[bound] = ssl.TLSVersion[f"TLSv{version.replace('.', '_')}"]
    return {"ssl": rabbit.ssl and tls, "login_method": rabbit.rabbit_login_method}
