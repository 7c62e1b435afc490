"""Headless Chromium, and one tab of it on a console."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from autoscaler.operations.tokens import CreateToken
from tests.helpers.servers import find_program

_QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    program = find_program("chromium", "AUTOSCALER_TEST_CHROMIUM", "chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET.split())


def token(site, role, project=None, name=None):
    made = site.run(CreateToken.of({"name": name or role, "role": role, "project": project}))
    return made["token"]


class Tab:
    """Records the page's requests, and its errors, which include each breach of its policy."""

    def __init__(self, page, address):
        self.page, self.url = page, f"http://{address}/"
        self.errors, self.requests = [], []
        self.dialog, self.rows = page.get_by_role("dialog"), page.locator("tbody tr")
        self.main, self.troubles = page.locator("main"), page.locator(".troubles li")
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("console", self._note)
        page.on("request", lambda request: self.requests.append(request))

    def _note(self, said):
        if "Failed to load" not in said.text:
            self.errors.append(said.text)

    def go(self, view="", title=None):
        before = self.page.url
        self.page.goto(f"{self.url}#/{view}")
        if self.page.url != before:
            # The router follows a new fragment only later, and then closes any dialog.
            self.page.wait_for_function("() => history.state?.visited")
        if title:
            expect(self.page.locator("h1")).to_have_text(title)
        return self

    def sign_in(self, secret):
        self.page.get_by_label("Token").fill(secret)
        self.page.keyboard.press("Enter")
        expect(self.page.locator("footer")).to_be_visible()
        return self

    def refresh(self):
        """Saves waiting for the next poll."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def button(self, name):
        """The open dialog's button, or else the page's, as they are whenever it is used."""
        within = self.page.locator("dialog[open], body:not(:has(dialog[open]))")
        return within.get_by_role("button", name=name, exact=True)

    def click(self, *names):
        for name in names:
            self.button(name).click()

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def row(self, text):
        return self.rows.filter(has_text=text)

    def first_cells(self):
        return self.rows.locator("td:first-child > :first-child")

    def commands(self):
        """The requests that were meant to change a cluster or a host."""
        posts = (r for r in self.requests if r.method == "POST" and "/v1/session" not in r.url)
        return [each for each in posts if not each.post_data_json.get("dry_run")]

    def scrolls_sideways(self):
        return self.page.evaluate(
            "[document.documentElement, document.querySelector('dialog')]"
            ".some(each => each.scrollWidth > each.clientWidth)"
        )
