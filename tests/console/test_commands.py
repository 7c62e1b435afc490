"""Each thing that an operator can do in the console, on a real deployment."""

import re

import pytest
from playwright.sync_api import expect

from autoscaler.model.hosts import ForeignUse
from autoscaler.operations.marks import ProtectNode
from tests.console.browser import PHONE, token
from tests.helpers.api import Api
from tests.helpers.fleets import cluster, host, scaling
from tests.helpers.servers import wait_for

pytestmark = pytest.mark.slow


def names(site):
    return {node.name for node in site.nodes()}


def preview_resize(tab, size):
    tab.click("Resize")
    tab.page.get_by_label("New size").fill(str(size))
    tab.click("Preview")
    expect(tab.dialog).to_contain_text("Preview for web")
    return set(tab.dialog.locator(".victims b").all_inner_texts())


def test_a_resize_deletes_only_what_was_previewed_and_acts_once(site, open_tab):
    site.apply(cluster()).up().scale(count=3)
    before = names(site)
    tab = open_tab(site).go("clusters/web").sign_in(token(site, "operator", name="dana"))
    tab.click("Resize")
    tab.page.get_by_label("New size").fill("0")
    tab.button("Preview").dblclick(delay=300)
    expect(tab.dialog).to_contain_text("3 nodes would be deleted")
    tab.page.keyboard.press("Enter")
    tab.click("Close")

    (first,) = preview_resize(tab, 2)
    expect(tab.page.get_by_label("New size")).to_be_disabled()
    site.run(ProtectNode("web", first))
    tab.click("Resize")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("Nothing was sent")
    (second,) = tab.dialog.locator(".victims b").all_inner_texts()
    assert (tab.commands(), names(site)) == ([], before)

    def lose_the_answer(route):
        if route.request.post_data_json.get("dry_run"):
            return route.continue_()
        route.fetch()
        return route.abort()

    tab.page.route("**/resize", lose_the_answer)
    tab.click("Resize")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("It may have arrived")
    tab.page.unroute("**/resize")
    tab.click("Resize")
    expect(tab.dialog).to_contain_text("succeeded3 → 2")
    assert names(site) == before - {second}
    assert [a.request.actor for a in site.history() if a.request.action == "resize"] == ["dana"]
    tab.click("Close")
    expect(tab.rows).to_have_count(2)

    preview_resize(tab, 11)
    expect(tab.dialog).to_contain_text("rejected: above max")
    tab.click("Change")
    expect(tab.page.get_by_label("New size")).to_be_focused()


def test_pause_resume_protect_and_cooldowns_on_a_phone(site, open_tab):
    site.apply(cluster("web", scaling(cooldown=1200), project_id="shop")).up().scale()
    (name,) = names(site)
    tab = open_tab(site, viewport=PHONE).go("clusters/web").sign_in(token(site, "operator", "shop"))

    def confirm(verb, says):
        tab.click(verb)
        expect(tab.dialog.get_by_role("status")).to_contain_text(says)
        assert not tab.scrolls_sideways()
        tab.click("Close")

    tab.click("Pause")
    tab.page.get_by_label("Reason").fill("a new image")
    tab.page.get_by_label("Direction").select_option("scale-in")
    tab.page.get_by_label("Duration").select_option("1 hour")
    confirm("Pause", "Paused.")
    expect(tab.main).to_contain_text(re.compile(r"is paused until .*: a new image \(by operator\)"))
    assert site.store.clusters.read("web").state.pause.only == "scale_in"
    tab.click("Resume")
    confirm("Resume", "Resumed.")
    tab.click("Clear cooldowns")
    confirm("Clear cooldowns", "Lifted the cooldown of grow.")
    tab.click(f"Protect {name}")
    confirm("Protect", "Protected.")
    assert site.nodes()[0].protected

    tab.click(f"Unprotect {name}")
    with site.lab.ruling("mark", "fail"):
        tab.click("Unprotect")
        expect(tab.dialog.get_by_role("alert")).to_contain_text("the lab refuses to mark")
    confirm("Unprotect", "Unprotected.")
    assert not site.nodes()[0].protected


def test_a_drain_previews_its_moves_and_warnings_and_can_be_undone(site, open_tab):
    first, second = host("h1", nodename="a"), host("h2")
    site.apply(cluster(), hosts=[first]).up().scale(count=2)
    site.apply(cluster(), hosts=[first, second])
    stays, moves = sorted(names(site))
    site.run(ProtectNode("web", stays))
    mail = ForeignUse("lab", (("<i>mail</i>", {"vcpus": 1}),), counted=True)
    site.store.foreign.write("lab", {("h1", "a"): mail}, ())
    tab = open_tab(site).go("hosts").sign_in(token(site, "admin"))

    def warn(route):
        response = route.fetch()
        route.fulfill(response=response, headers={"Autoscaler-Warnings": '["<b>mind</b> it"]'})

    tab.page.route("**/drain", warn, times=1)
    tab.link("h1/a").click()
    expect(tab.page.get_by_role("main")).to_contain_text("<i>mail</i>")
    tab.click("Drain", "Preview")
    expect(tab.dialog).to_contain_text("not ours, and stay: <i>mail</i>")
    for text in f"{moves} on h1/a", "1 on h2", f"{stays} of web", "Warning: <b>mind</b> it":
        expect(tab.dialog).to_contain_text(text)
    assert not site.store.hosts.summary().drained
    tab.click("Drain")
    expect(tab.dialog).to_contain_text("Replaced 1 of")
    assert site.hosts_of() == ["h1", "h2"]
    tab.click("Close")
    expect(tab.first_cells()).to_have_text([stays])
    tab.click("Undrain", "Undrain")
    expect(tab.dialog).to_contain_text("It takes new nodes again.")
    assert not site.store.hosts.summary().drained


def test_the_keyboard_alone_signs_in_resizes_and_cancels(deploy, open_tab):
    """With a broker, on which the resize waits until a worker starts."""
    site = Api(deploy).start().site.apply(cluster(), cluster("other"))
    tab = open_tab(site).go()
    page, keys = tab.page, tab.page.keyboard

    def reach(target):
        expect(target).to_be_visible()
        for _ in range(30):
            if target.evaluate("each => each === document.activeElement"):
                return expect(target).to_have_css("outline-style", "solid")
            keys.press("Tab")
        return pytest.fail(f"Tab never reaches {target}")

    def press(target):
        reach(target)
        keys.press("Enter")

    expect(page.get_by_label("Token")).to_be_focused()
    keys.type(token(site, "operator") + "\n")
    expect(page.get_by_role("heading", name="What is wrong now")).to_be_focused()
    press(tab.link("Clusters"))
    expect(page.get_by_role("heading", name="Clusters")).to_be_focused()
    reach(page.get_by_label("Search"))
    keys.type("we")
    press(tab.link("web"))
    press(tab.button("Pause"))
    keys.press("Escape")
    expect(tab.button("Pause")).to_be_focused()
    press(tab.button("Resize"))
    keys.type("1\n")
    expect(tab.dialog).to_contain_text("1 node would be created")
    site.lab.rule("create", "hold")
    press(tab.button("Resize"))
    expect(tab.dialog).to_contain_text(re.compile("waiting for a worker.*no worker is alive"))
    site.up()
    wait_for(lambda: site.lab.ledger(verb="create"))
    (name,) = names(site)
    press(tab.link("web"))
    press(tab.button("Cancel action"))
    expect(tab.dialog.locator(".victims b")).to_have_text([name])
    press(tab.button("Cancel action"))
    expect(tab.dialog).to_contain_text("Cancelled.")
    site.lab.lift()
    expect(tab.dialog).to_contain_text("failed: cancelled")
    keys.press("Escape")
    expect(tab.main).to_contain_text("failed: cancelled")
    wait_for(lambda: not site.nodes())


def test_a_resize_that_runs_through_a_pause_is_not_said_to_be_held_up(site, open_tab):
    site.apply(cluster()).up()
    site.lab.rule("create", "hold")
    tab = open_tab(site).go("clusters/web").sign_in(token(site, "operator"))
    tab.click("Pause", "Pause")
    expect(tab.dialog).to_contain_text("Paused.")
    tab.click("Close", "Resize")
    tab.page.get_by_label("New size").fill("1")
    tab.click("Preview", "Resize")
    running = re.compile("Creating 1 node.*Would stop a new alarm.*paused")
    expect(tab.dialog).to_contain_text(running)
    tab.dialog.get_by_role("link").click()
    expect(tab.main).to_contain_text(running)
    expect(tab.main).not_to_contain_text("Held up")
    site.lab.lift()
