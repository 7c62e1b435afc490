"""The status page of a real deployment, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers.api import TOKEN, Api
from tests.helpers.fleets import cluster, host, scaling
from tests.helpers.servers import RedisServer, find_program
from tests.helpers.troubles import troubled

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script> &amp; <b>hot</b>'
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = find_program("chromium", "AUTOSCALER_TEST_CHROMIUM", "chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def visit(browser):
    """Opens the page, whose clock a test may put forward."""
    page = browser.new_page(http_credentials={"username": "me", "password": TOKEN})
    page.errors, page.asked = [], []
    page.on("pageerror", lambda error: page.errors.append(error))
    page.on("console", lambda said: "Failed to load" in said.text or page.errors.append(said.text))
    page.on("request", lambda request: page.asked.append(request.url))
    page.clock.install()

    def go(api):
        page.policy = page.goto(f"http://{api.address}/").headers["content-security-policy"]
        return page

    yield go
    page.close()
    assert page.errors == []


def test_it_shows_a_cluster_explains_its_actions_and_keeps_text_as_text(deploy, visit):
    api = Api(deploy).start()
    assert api.ask("GET", "/", headers={}).status == 401
    hosts = [host("<i>small</i>", 8), host("xen", hypervisor="xen")]
    site = api.site.apply(cluster("web", scaling(number=3, cooldown=1200)), hosts=hosts).up()
    assert site.scale(alarm="<u>cpu</u>", reason=MARKUP).change == 3
    assert [site.scale().code for _ in range(2)] == ["cooldown"] * 2
    page = visit(api)
    row = page.locator(".cluster > summary")
    expect(row).to_contain_text("3 nodes0 to 10")
    expect(row.get_by_role("img")).to_have_attribute("aria-label", re.compile("from 0 to 3"))
    expect(row).to_contain_text(re.compile(r"cooldown: grow 1\d min"))
    expect(page.locator("#hosts")).to_contain_text("<i>small</i>75% of vcpus")

    row.click()
    refused, grown = page.locator(".action").first, page.locator(".action").last
    expect(refused).to_contain_text(re.compile("scale out . 2rejected: cooldown"))
    grown.locator("summary").click()
    for text in MARKUP, "<u>cpu</u>", "succeeded, 0 → 3", "hypervisor: 1, leaving 1", "create web-":
        expect(grown).to_contain_text(text, use_inner_text=True)
    assert page.locator("main img, main script, .action b").count() == 0
    assert page.title() == "autoscaler"

    assert site.scale("resize", size=1).change == -2
    page.clock.fast_forward(3000)
    expect(page.locator(".action").first).to_contain_text("3 → 1")
    expect(grown).to_have_attribute("open", "")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    assert page.policy.startswith("default-src 'none'")
    assert "unsafe" not in page.policy
    assert all(url.startswith(f"http://{api.address}/") for url in page.asked)

    api.process.kill()
    page.clock.fast_forward("10:00")
    expect(page.get_by_role("alert")).to_contain_text("the API does not answer")
    expect(row).to_contain_text(re.compile(r"cooldown: grow \d min"))


def test_conditions_unreadable_records_and_unreachable_hosts_show_until_they_end(deploy, visit):
    api = Api(deploy).start()
    mend = troubled(api.site)
    page = visit(api)
    rows = page.locator(".cluster")
    expect(rows.locator("> summary > b")).to_have_text(["torn", "web", "sick", "calm"])
    expect(page.locator("#counts")).to_have_text("4 clusters, 3 nodes, 3 in trouble")
    expect(page.locator("#notices")).to_contain_text("1 host cannot be reached: <i>h1</i> since")
    torn, web, sick, calm = rows.all()
    expect(torn.locator("summary")).to_contain_text(re.compile("record unreadable.*fault"))
    expect(sick.locator("summary .warn b")).to_have_text("nodes_unhealthy")
    expect(web.locator("summary .bad b")).to_have_text(["below_min", "host_unreachable"])
    expect(calm.locator(".condition")).to_have_count(0)

    web.locator("> summary").click()
    (status,) = api.site.rows("status", "web")
    shown = web.locator(".condition").all()
    for node, each in zip(shown, status["conditions"], strict=True):
        expect(node).to_be_visible()
        since = rf"{each['code']} . {each['severity']} . since \d\d:\d\d:\d\d"
        for text in re.compile(since), each["message"], each["advice"].replace("`", ""):
            expect(node).to_contain_text(text)
    assert page.locator("#notices i, .condition i").count() == 0
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    mend()
    expect(page.locator("#counts")).to_have_text("4 clusters, 3 nodes")
    expect(page.locator(".condition, #notices p")).to_have_count(0)
    expect(rows.filter(has_text="torn")).to_contain_text("no actions yet")


def test_among_a_thousand_clusters_trouble_comes_first_and_an_outage_shows(deploy, visit, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        api = Api(deploy, redis).start()
        api.site.apply(*(cluster(f"c{n:03}", min_size=int(n == 765)) for n in range(1000)))
        page = visit(api)
        rows = page.locator(".cluster")
        expect(rows.first).to_contain_text(re.compile("c765.*below its minimum"))
        expect(page.locator("#counts")).to_have_text("1,000 clusters, 0 nodes, 1 in trouble")
        expect(page.locator("#notices")).to_contain_text("No worker is alive")
        expect(rows.last).to_contain_text("no actions yet")
        assert sum("timeline" in url for url in page.asked) == rows.count() == 20
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(40)
        page.get_by_label("Filter by name").fill("C99")
        expect(rows).to_have_count(10)
        expect(page.get_by_role("alert")).to_be_hidden()

        redis.kill()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("Stale.*Redis"))
        expect(rows).to_have_count(10)
        redis.start()
        expect(page.get_by_role("alert")).to_be_hidden()
