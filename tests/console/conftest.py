import pytest

from tests.console.browser import DESKTOP, Tab, chromium
from tests.helpers.api import Api
from tests.helpers.deployment import NO_BROKER


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def served(deploy):
    """An API whose deployment's `up` runs `serve`, which is all the services in one process."""
    return Api(deploy, rabbit=NO_BROKER)


@pytest.fixture
def open_tab(browser):
    """Opens a tab in a browser profile of its own. It fails the test if the page has an error."""
    tabs = []

    def make(api, **options):
        page = browser.new_context(**{"viewport": DESKTOP} | options).new_page()
        tabs.append(Tab(page, api.address))
        return tabs[-1]

    yield make
    for tab in tabs:
        tab.page.context.close()
    assert [error for tab in tabs for error in tab.errors] == []
