"""`--url` when a command's answer is lost, or a proxy answers in the API's place."""

import re
import socket

import pytest
from click.testing import CliRunner

from autoscaler.cli.main import main
from autoscaler.model.errors import Unavailable
from autoscaler.transport.local import LocalPublisher
from tests.helpers.cli import refusal, run
from tests.helpers.endpoint import Endpoint
from tests.helpers.servers import wait_for
from tests.helpers.teams import SHOP, at_rest, client_of, shared


@pytest.fixture(scope="module")
def api(tmp_path_factory, quick_redis):
    with shared(tmp_path_factory.mktemp("lost"), quick_redis) as api:
        yield api


def invoke(address, secret, *words):
    runner = CliRunner(env={"AUTOSCALER_TOKEN": secret})
    return runner.invoke(main, ["--url", f"http://{address}", *words], catch_exceptions=False)


def through_proxy(reply, *words):
    """Returns a command's error and its request. With no reply, the proxy hangs up."""
    with Endpoint() as proxy:
        if reply:
            proxy.reply = reply
        else:
            finish = proxy.finish_request

            def hang_up(connection, address):
                connection.shutdown(socket.SHUT_WR)
                finish(connection, address)

            proxy.finish_request = hang_up
        done = invoke(proxy.address, "ast_any", *words)
        assert done.exit_code == 1
        return done.stderr, wait_for(lambda: proxy.requests)[0]


@pytest.mark.parametrize("reply", [None, *((n, b"<html>") for n in (200, 500, 502, 504))], ids=str)
def test_the_advised_repeat_does_not_scale_twice(api, reply):
    client, before = client_of(api, "operator"), len(at_rest(api.site))
    error, request = through_proxy(reply, "scale-out", SHOP)
    client.follow(client.post(request.path, request.body))
    assert "may have been done" in error
    advice = re.search(r"repeat it with `(.*)`", error)[1].split()
    again = invoke(api.address, client.secret, "scale-out", SHOP, "--wait", *advice)
    assert (again.exit_code, "duplicate" in again.stderr) == (0, True)
    assert len(at_rest(api.site)) == before + 1


@pytest.mark.parametrize(
    ("words", "doubt", "advice"),
    [
        ("status", False, False),
        ("scale-out web --dry-run", False, False),
        ("pause web", True, False),
        ("measure web cpu 1", True, False),
        ("drain h1", True, True),
    ],
)
def test_only_a_change_is_in_doubt_and_a_gateways_error_does_not_blame_the_url(
    words, doubt, advice
):
    error, _ = through_proxy((502, b"<html>"), *words.split())
    assert ("may have been done" in error, "--id" in error) == (doubt, advice)
    assert "check the URL" not in error


def test_a_message_that_was_not_confirmed_can_be_repeated_too(api, monkeypatch):
    before, publish = len(at_rest(api.site)), LocalPublisher.publish

    def unconfirmed(*arguments):
        publish(*arguments)
        raise Unavailable("Redis did not answer")

    with monkeypatch.context() as patch:
        patch.setattr(LocalPublisher, "publish", unconfirmed)
        error = refusal(api.site, "scale-out", SHOP, status=1)
    run(api.site, "scale-out", SHOP, "--wait", *re.search(r"`(.*)`", error)[1].split())
    assert len(at_rest(api.site)) == before + 1


@pytest.mark.parametrize(("status", "advice"), [(413, "request's size"), (429, "try again")])
def test_a_proxys_limit_is_named(status, advice):
    with Endpoint() as proxy:
        proxy.reply = status, b"<html>"
        assert advice in invoke(proxy.address, "ast_any", "resize", "web", "2").stderr
