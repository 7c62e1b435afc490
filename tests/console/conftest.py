import pytest

from tests.console.browser import DESKTOP, Tab, chromium
from tests.helpers.deployment import NO_BROKER


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def site(deploy):
    """A deployment whose `up` runs `serve`, which is the API and the workers in one process."""
    return deploy(rabbit=NO_BROKER, reconcile_interval=1)


@pytest.fixture
def open_tab(browser):
    """Opens a tab in a browser profile of its own. An error in the page fails the test."""
    tabs = []

    def make(site, **options):
        page = browser.new_context(**{"viewport": DESKTOP} | options).new_page()
        host, port = site.settings.api.bind
        tabs.append(Tab(page, f"{host}:{port}"))
        return tabs[-1]

    yield make
    for tab in tabs:
        # A poll may still be on its way through a route.
        tab.page.unroute_all(behavior="ignoreErrors")
        tab.page.context.close()
    assert [error for tab in tabs for error in tab.errors] == []
