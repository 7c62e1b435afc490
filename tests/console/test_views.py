"""What the console shows of a real deployment, and that it keeps still while it is read."""

import re

import pytest
from playwright.sync_api import expect

from autoscaler.operations.clusters import Pause, Resume
from autoscaler.operations.hosts import DrainHost
from autoscaler.operations.marks import AdoptMachines, ProtectNode
from tests.console.browser import PHONE, token
from tests.helpers.api import Api
from tests.helpers.deployment import NO_BROKER, TOKEN
from tests.helpers.fleets import cluster, host, scaling
from tests.helpers.servers import RedisServer, wait_for
from tests.helpers.troubles import AWAY, troubled

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)><script>alert(1)</script>\"'&amp;/?#%41{x}" + "W" * 80
TOO_LARGE = {"resources": {"vcpus": 1000}}


def test_it_opens_on_what_is_wrong_and_says_when_that_has_ended(deploy, open_tab):
    site = deploy(rabbit=NO_BROKER)
    mend = troubled(site)
    site.publish(b"not an alarm")
    tab = open_tab(site, timezone_id="Asia/Tokyo").go().sign_in(TOKEN)
    badges = tab.troubles.locator(".badge")
    codes = "unreachable", "fault", "below_min", "host_unreachable", "dead letters"
    expect(badges).to_have_text([*codes, "no_capacity", "nodes_unhealthy"])
    expect(tab.page).to_have_title("(7) Now · autoscaler")
    for each in site.rows("status", "web")[0]["conditions"]:
        since = f"{each['severity']} since {each['since'][:19].replace('T', ' ')} UTC"
        for text in since, each["message"], each["advice"].replace("`", ""):
            expect(tab.troubles.filter(has_text=each["code"])).to_contain_text(
                text, ignore_case=True
            )

    tab.link(AWAY).click()
    expect(tab.rows.locator(".badge")).to_have_text("active, health unknown")
    expect(tab.page.locator("main .good")).to_have_count(0)
    tab.go("clusters")
    expect(tab.first_cells()).to_have_text(["torn", "web", "sick", "calm"])
    expect(tab.rows.locator(".good")).to_have_count(1)
    tab.link("torn").click()
    expect(tab.main).to_contain_text("Its record is unreadable")
    tab.go("clusters/sick")
    expect(tab.rows.locator(".bad")).to_have_text("active, unhealthy")

    tab.go("", "What is wrong now")
    mend()
    expect(tab.troubles.filter(has_text="ended")).to_have_count(6)
    tab.click("Update the list")
    expect(badges).to_have_text(["dead letters"])


def test_among_many_clusters_trouble_comes_first_and_each_filter_has_an_address(site, open_tab):
    calm = (cluster(f"c{n:03}", driver="noop", project_id=f"p{n % 2}") for n in range(199))
    site.apply(*calm, cluster("stuck", min_size=1, profile=TOO_LARGE)).up()
    wait_for(lambda: any(each.code == "no_valid_host" for each in site.history("stuck")))
    tab = open_tab(site).go("clusters").sign_in(TOKEN)
    page = tab.page
    expect(tab.rows.first).to_contain_text(re.compile("stuck.*no_capacity"))
    expect(tab.rows).to_have_count(50)
    tab.link("Next page").click()
    expect(tab.first_cells().first).to_have_text("c049")
    tab.link("c098").scroll_into_view_if_needed()
    scroll = page.evaluate("new Promise(done => requestAnimationFrame(() => done(scrollY)))")
    tab.link("c098").click()
    expect(page.locator("h1")).to_have_text("c098")
    page.go_back()
    expect(tab.link("c098")).to_be_in_viewport()
    assert page.evaluate("scrollY") == scroll > 0

    page.get_by_label("Search").press_sequentially("C19")
    expect(tab.rows).to_have_count(9)
    page.get_by_label("Project").select_option("p1")
    assert page.url.endswith("#/clusters?q=C19&project=p1")
    page.reload()
    expect(tab.rows).to_have_count(4)
    page.go_back()
    expect(tab.rows).to_have_count(9)
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("")
    for show in "trouble", "no_capacity":
        page.get_by_label("Show").select_option(show)
        expect(tab.first_cells()).to_have_text(["stuck"])

    tab.link("stuck").click()
    tab.link("History").click()
    tab.row("failed: no valid host").last.get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("Resize")
    page.reload()
    expect(page.get_by_role("table", name="Placement")).to_contain_text("4 turned down, 0 left")
    for view in "clusters/none", "hosts/none", "clusters/stuck/actions/none", "%/x":
        tab.go(view, "Not available")


def test_every_host_lists_its_machines_and_a_drained_one_with_nodes_is_named(site, open_tab):
    resources = {"vcpus": 64, "memory_mb": 45056}
    hosts = [host(f"h{n:02}", resources=resources) for n in range(60)]
    profile = {"resources": {"memory_mb": 1536}}
    site.apply(cluster(profile=profile), hosts=hosts).up().scale()
    (node,) = site.nodes()
    name = node.host[0]
    tab = open_tab(site).go("hosts").sign_in(TOKEN)
    expect(tab.main).to_contain_text("memory 1.5 GiB of 2.6 TiB")
    tab.link("Next page").click()
    expect(tab.rows).to_have_count(10)
    tab.page.get_by_label("Order").select_option("fullest")
    expect(tab.rows.first).to_contain_text(re.compile(f"{name}.*1.5 GiB of 44 GiB"))
    tab.page.get_by_label("Search").fill("H5")
    expect(tab.rows).to_have_count(10)

    site.run(ProtectNode("web", node.name))
    site.run(DrainHost(name))
    tab.go("hosts?show=trouble")
    expect(tab.first_cells()).to_have_text([name])
    tab.go()
    expect(tab.troubles).to_contain_text(re.compile(f"{name}.*still has 1 node"))
    tab.link(name).click()
    expect(tab.rows).to_contain_text(re.compile(f"{node.name}.*protected.*web"))
    tab.link("web").click()
    expect(tab.rows).to_contain_text(re.compile(f"{node.name}.*{name}"))


def test_history_is_paged_and_filtered_and_a_lost_node_is_never_green(site, open_tab):
    site.apply(cluster("web", scaling(number=2, cooldown=1200))).up().scale()
    for _ in range(15):
        site.run(Pause("web"))
        site.run(Resume("web"))
    assert site.scale().code == "cooldown"
    site.lab.remove(site.nodes()[0].id)
    wait_for(lambda: site.history()[0].request.action == "vanish")
    tab = open_tab(site, timezone_id="America/Lima").go("clusters/web?tab=history").sign_in(TOKEN)
    expect(tab.rows).to_have_count(25)
    expect(tab.row("vanish").locator(".badge")).to_have_class("badge bad")
    expect(tab.row("resume").first).to_contain_text("cli:")
    expect(tab.page.get_by_role("img")).to_have_accessible_name(re.compile("from 0 to 1"))
    expect(tab.main).to_contain_text("grow until")
    assert set(re.findall(r"\d\d:\d\d:\d\d(.{4})", tab.main.inner_text())) == {" UTC"}
    tab.link("Next page").click()
    expect(tab.rows).to_have_count(len(site.history()) - 25)
    expect(tab.rows.last).to_contain_text(re.compile("scale out.*succeeded0 → 2"))
    tab.page.get_by_label("Status").select_option("rejected")
    expect(tab.rows.locator(".badge")).to_have_text(["rejected: cooldown"])

    site.scale()
    tab.refresh()
    expect(tab.button("Show 1 new")).to_be_visible()
    expect(tab.rows).to_have_count(1)
    tab.click("Show 1 new")
    expect(tab.rows).to_have_count(2)


def test_the_audit_log_says_who_did_what_and_a_project_sees_only_its_own(site, open_tab):
    both = cluster(project_id="shop"), cluster("other", project_id="lab")
    site.apply(*both, hosts=[host("h1")]).up()
    for _ in range(25):
        site.run(Pause("web"))
        site.run(Resume("web"))
    site.run(Pause("other"))
    member, admin = token(site, "viewer", "shop"), token(site, "admin")
    tab = open_tab(site).go("hosts/h1").sign_in(admin)
    tab.click("Drain", "Preview", "Drain")
    expect(tab.dialog).to_contain_text("It gets no new node now")
    tab.click("Close")
    tab.link("Audit").click()
    expect(tab.rows.first).to_contain_text(re.compile("UTCadmindrain h1"))
    expect(tab.rows).to_have_count(50)
    tab.link("Next page").click()
    expect(tab.link("First page")).to_be_visible()
    expect(tab.row("drain")).to_have_count(0)
    tab.page.get_by_label("Cluster").select_option("other")
    expect(tab.rows.first).to_contain_text("pause other")
    assert tab.page.url.endswith("#/audit?cluster=other")

    tab = open_tab(site).go("audit").sign_in(member)
    expect(tab.rows.first).to_contain_text("resume web")
    expect(tab.main).not_to_contain_text("other")


def test_a_refresh_moves_nothing_and_hides_no_new_trouble(site, open_tab):
    names = [f"c{n:02}" for n in range(60)]
    clusters = [cluster(name, driver="noop") for name in names]
    site.apply(*clusters, cluster("late", profile=TOO_LARGE)).up()
    tab = open_tab(site)
    page = tab.page
    page.clock.install()
    tab.go("clusters").sign_in(TOKEN)
    target = tab.link("c30")
    target.hover()
    tab.link("c29").focus()
    tab.link("c28").evaluate("link => getSelection().selectAllChildren(link)")
    tab.link("c29").focus()
    state = "[scrollY, String(getSelection()), document.activeElement.textContent]"
    before, place = page.evaluate(state), target.bounding_box()
    assert before[1:] == ["c28", "c29"]

    site.run(Pause("c40"))
    site.scale(cluster="late")
    page.clock.fast_forward(5000)
    expect(tab.rows.last).to_contain_text(re.compile("late.*no_capacity"))
    expect(tab.row("c40")).to_contain_text("paused")
    expect(page.locator("header .badge")).to_have_text("1")
    expect(tab.first_cells()).to_have_text([*names[:50], "late"])
    assert (page.evaluate(state), target.bounding_box()) == (before, place)
    tab.click("Update the list")
    expect(tab.first_cells().nth(1)).to_have_text("c40")

    # Nobody is at a wall display to ask for the new order.
    page.mouse.move(0, 0)
    page.evaluate("getSelection().empty(), document.activeElement.blur()")
    site.run(Resume("c40"))
    page.clock.fast_forward("03:00")
    expect(tab.first_cells().nth(1)).to_have_text("c00")

    # A click whose press and release straddle a refresh counts.
    target.hover()
    page.mouse.down()
    site.run(Pause("c30"))
    tab.refresh()
    expect(tab.row("c30")).to_contain_text("paused")
    page.mouse.up()
    expect(page.locator("h1")).to_have_text("c30")


def test_a_new_condition_does_not_push_away_the_row_under_the_pointer(site, open_tab):
    site.apply(cluster()).up().scale(count=10)
    tab = open_tab(site).go("clusters/web").sign_in(token(site, "operator"))
    target = tab.rows.first.get_by_role("button")
    target.hover()
    top = target.bounding_box()["y"]
    site.lab.rule("list", "unhealthy", on="h1")
    expect(tab.troubles).to_contain_text("nodes_unhealthy")
    assert target.bounding_box()["y"] == pytest.approx(top, abs=1)


def test_stale_data_is_named_and_a_hidden_tab_does_not_poll(deploy, open_tab, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        api = Api(deploy, redis).start()
        api.site.apply(cluster(min_size=1))
        tab = open_tab(api.site)
        page, alert = tab.page, tab.page.get_by_role("alert")
        page.clock.install()
        tab.go().sign_in(TOKEN)
        found = ["no worker", "no filter worker", "too few nodes"]
        expect(tab.troubles.locator(".badge")).to_have_text(found)

        hide = "value => Object.defineProperty(document, 'hidden', {value, configurable: true})"
        page.evaluate(hide, True)
        asked = len(tab.requests)
        page.clock.run_for(60_000)
        page.evaluate(hide, False)
        with page.expect_response("**/v1/overview"):
            tab.refresh()
        assert len(tab.requests) == asked + 1

        redis.kill()
        tab.refresh()
        expect(alert).to_contain_text(re.compile(r"Stale: .* at [-\d :]+ UTC; .*Redis"))
        expect(tab.troubles).to_have_count(3)
        redis.start()
        tab.refresh()
        expect(alert).to_be_hidden()
        api.process.kill()
        api.process.wait()
        tab.refresh()
        expect(alert).to_contain_text("the API does not answer")
        expect(page).to_have_title(re.compile("stale"))


def test_hostile_text_stays_text_and_fits_a_phone_in_both_colour_schemes(site, open_tab):
    resources = {"vcpus": 64, HOSTILE: 10}
    place = host(HOSTILE, zone=HOSTILE, hypervisor=HOSTILE, resources=resources)
    name, profile = "w" * 63, {"hypervisor": HOSTILE}
    site.apply(cluster(name, project_id=HOSTILE, profile=profile), hosts=[place]).up()
    action = site.scale(cluster=name, id=HOSTILE, alarm=HOSTILE, reason=HOSTILE)
    site.lab.put({"id": "found", "name": HOSTILE, "host": HOSTILE})
    site.run(AdoptMachines(name, ("found",)))
    site.run(Pause(name, reason=f"{HOSTILE}\u202e"))
    site.lab.rule("list", "unreachable", on=HOSTILE)
    tab = open_tab(site, viewport=PHONE, color_scheme="dark").go()
    page = tab.page
    tab.sign_in(token(site, "operator", HOSTILE))

    # A driver's own words cannot all be set through the lab.
    def with_hostile_driver(route):
        found = route.fetch().json()
        for each in found["attempts"] if isinstance(found, dict) else found:
            each |= {"address": HOSTILE, "error": HOSTILE}
        route.fulfill(json=found)

    page.route(re.compile(r"/nodes\?|/v1/actions/"), with_hostile_driver)

    def check(title, within=tab.main):
        expect(page.locator("h1")).to_have_text(title)
        expect(within).to_contain_text(HOSTILE[:60])
        assert page.locator("body img, body script").count() == 0
        assert not tab.scrolls_sideways()

    check("What is wrong now")
    tab.link(HOSTILE).click()
    check(HOSTILE)
    expect(tab.rows).to_have_count(2)
    for view, title in {
        "hosts": "Hosts",
        "clusters": "Clusters",
        "audit": "Audit log",
        # Neighbours differ in title, or the check would pass on the view before.
        f"clusters/{name}?tab=history": name,
        f"clusters/{name}/actions/{action.id}": "Scale out",
        f"clusters/{name}": name,
    }.items():
        tab.go(view)
        check(title)
    tab.click("Resume")
    check(name, tab.dialog)
    tab.click("Close", "Resize")
    page.get_by_label("New size").fill("0")
    page.get_by_label("Reason").fill(HOSTILE)
    tab.click("Preview")
    check(name, tab.dialog)

    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(17, 21, 27)")
    page.emulate_media(color_scheme="light")
    expect(body).to_have_css("background-color", "rgb(245, 246, 248)")
    assert all(request.url.startswith(tab.url) for request in tab.requests)
    policy = page.request.get(tab.url).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
