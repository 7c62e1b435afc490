"""Signing in and out, what each token is shown, and requests from other sites."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from autoscaler.operations.tokens import RevokeToken
from tests.console.browser import token
from tests.helpers.deployment import TOKEN
from tests.helpers.fleets import cluster, host
from tests.helpers.ports import LOOPBACK

pytestmark = pytest.mark.slow


def test_a_refusal_or_a_revocation_asks_to_sign_in_and_keeps_the_address(site, open_tab):
    site.apply(cluster()).up()
    tab = open_tab(site).go("clusters/web?tab=history")
    page, alert = tab.page, tab.page.get_by_role("alert")
    for secret, why in ("wrong", "unknown, revoked"), (token(site, "sender"), "cannot read"):
        page.get_by_label("Token").fill(secret)
        tab.click("Sign in")
        expect(alert).to_contain_text(why)
    tab.sign_in(token(site, "operator"))
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == [
        "",
        0,
        0,
    ]
    tab.click("Pause")

    site.run(RevokeToken("operator"))
    expect(page.locator("main").get_by_role("alert")).to_contain_text("Sign in again")
    expect(tab.dialog).to_be_hidden()
    expect(page.locator("body")).not_to_contain_text("web")
    tab.sign_in(token(site, "viewer"))
    expect(tab.link("History")).to_have_attribute("aria-current", "page")
    tab.click("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.reload().status == 401
    expect(page.get_by_label("Token")).to_be_visible()
    assert all("x-requested-with" in r.headers for r in tab.requests if "/v1/" in r.url)


def test_each_token_sees_only_its_own_clusters_and_controls(site, open_tab):
    both = cluster(project_id="shop"), cluster("secret", project_id="lab")
    site.apply(*both, hosts=[host("h1")]).up()
    for name in "web", "secret":
        site.scale(cluster=name)
    operating = ["Pause", "Resize", "Protect"]
    for secret, on_cluster, on_host in (
        (TOKEN, [], []),
        (token(site, "viewer"), [], []),
        (token(site, "operator"), operating, ["Protect"] * 2),
        (token(site, "admin", "shop"), operating, ["Protect"]),
    ):
        tab = open_tab(site).go("clusters/web").sign_in(secret)
        expect(tab.main.get_by_role("button")).to_have_text(on_cluster)
        expect(tab.page.get_by_text("This token can only read")).to_have_count(int(not on_cluster))
        tab.go("hosts/h1", "h1")
        expect(tab.main.get_by_role("button")).to_have_text(on_host)
    for view, title in ("hosts/h1", "h1"), ("clusters", "Clusters"):
        tab.go(view, title)
        expect(tab.rows).to_have_count(1)
        expect(tab.main).not_to_contain_text("secret")
    tab.go("clusters/secret", "Not available")


def test_a_tab_left_on_a_refused_view_does_not_fill_the_audit_log(site, open_tab):
    site.apply(cluster(project_id="shop"), cluster("secret", project_id="lab")).up()
    member = token(site, "operator", "shop")
    for secret, view, route in (
        (TOKEN, "audit", "/v1/audit"),
        (member, "clusters/secret/actions/1", "/v1/actions/"),
        (member, "clusters/secret", "/v1/clusters/"),
    ):
        tab = open_tab(site).go(view).sign_in(secret)
        expect(tab.page.locator("h1")).to_have_text("Not available")
        for _ in range(3):
            with tab.page.expect_request_finished(lambda r: r.url.endswith("/v1/overview")):
                tab.refresh()
        assert sum(route in each.url for each in tab.requests) == 1
        expect(tab.link("Audit")).to_have_count(int(secret == member))

    site.apply(cluster(project_id="shop"), cluster("secret", project_id="shop"))
    expect(tab.page.locator("h1")).to_have_text("secret")


def test_basic_auth_works_by_the_prompt_and_from_a_wall_displays_address(site, open_tab):
    site.apply(cluster()).up()
    prompted = open_tab(site, http_credentials={"username": "me", "password": TOKEN})
    prompted.page.goto(f"{prompted.url}?auth=basic#/clusters")
    expect(prompted.first_cells()).to_have_text(["web"])
    expect(prompted.button("Sign out")).to_have_count(0)

    tab = open_tab(site).go("clusters")
    prompt = tab.link("Use the browser's password prompt")
    expect(prompt).to_have_attribute("href", "./?auth=basic#/clusters")

    for query, secret in ("", TOKEN), ("?auth=basic", token(site, "operator")):
        wall = open_tab(site)
        address = wall.url.replace("//", f"//wall:{secret}@")
        wall.page.goto(f"{address}{query}#/clusters", wait_until="commit")
        expect(wall.first_cells()).to_have_text(["web"])
        assert wall.link("web").evaluate("link => link.href") == f"{wall.url}#/clusters/web"
        wall.page.reload()
        wall.link("web").click()
    wall.click("Pause", "Pause")
    expect(wall.dialog).to_contain_text("Paused.")


def test_it_works_under_a_proxys_path(site, open_tab):
    site.apply(cluster()).up()
    tab = open_tab(site)
    root, tab.url = tab.url, f"{tab.url}under/here/"

    def strip(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace(tab.url, root)))

    tab.page.route(f"{tab.url}**", strip)
    tab.go("clusters/web").sign_in(token(site, "operator")).click("Resize")
    tab.page.get_by_label("New size").fill("1")
    tab.click("Preview")
    tab.click("Resize")
    expect(tab.dialog).to_contain_text("succeeded0 → 1")
    assert all(request.url.startswith(tab.url) for request in tab.requests)


def test_a_proxys_path_without_its_slash_says_what_is_wrong(site, open_tab):
    site.apply(cluster()).up()
    tab = open_tab(site).go()
    hint = tab.page.get_by_text("needs a slash")
    expect(tab.page.get_by_label("Token")).to_be_visible()
    expect(hint).to_have_count(0)

    tab.page.route("**/console/*", lambda route: route.abort())
    tab.page.route("**/under", lambda route: route.fulfill(response=route.fetch(url=tab.url)))
    tab.page.goto(f"{tab.url}under")
    expect(hint).to_be_visible()


@contextmanager
def other_site(html):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}/"
        finally:
            server.shutdown()


def test_a_form_of_another_origin_changes_nothing(site, open_tab):
    """Another port is the same site, so the browser does send the cookie or the password."""
    site.apply(cluster()).up()
    secret = token(site, "operator")
    by_session = open_tab(site).go().sign_in(secret)
    by_password = open_tab(site, http_credentials={"username": "me", "password": secret})
    by_password.page.goto(f"{by_password.url}?auth=basic")
    target = f"{by_session.url}v1/clusters/web/pause"
    with other_site(f'<form method="post" action="{target}"><button>Win</button></form>') as url:
        for tab in by_session, by_password:
            tab.page.goto(url)
            with tab.page.expect_response(lambda r: r.url == target and r.status != 401) as answer:
                tab.click("Win")
            assert answer.value.status == 403
    assert site.store.clusters.read("web").state.pause is None
