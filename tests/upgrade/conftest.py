import shutil
import sys
from contextlib import ExitStack

import pytest

from tests.upgrade.scenario import record
from tests.upgrade.site import Site
from tests.upgrade.versions import HERE, ROOT, Version, extract_release, install


@pytest.fixture(scope="package")
def release_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release-source")
    extract_release(folder)
    return folder


@pytest.fixture(scope="package")
def plugin(tmp_path_factory):
    """The folder in which the plug-in is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    # pip builds inside the source folder.
    install(shutil.copytree(HERE / "plugin", folder / "source"), folder / "installed")
    return folder / "installed"


@pytest.fixture(scope="package")
def release(release_source, plugin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    target = folder / "installed"
    install(release_source, target)
    with Version(target, [sys.executable, target / "bin/autoscaler"], plugin, folder) as version:
        yield version


@pytest.fixture(scope="package")
def new(plugin, tmp_path_factory):
    command = [sys.executable, "-m", "autoscaler"]
    with Version(ROOT, command, plugin, tmp_path_factory.mktemp("new")) as version:
        yield version


@pytest.fixture(scope="package")
def stored(release, rabbit_server, tmp_path_factory):
    """What the release left behind when it was killed with actions under way."""
    with Site(release, tmp_path_factory.mktemp("stored"), rabbit_server, "upgrade") as site:
        return record(site)


@pytest.fixture
def make_site(rabbit_server, tmp_path, namespace):
    """Makes an empty `Site` for a version."""
    made = []
    with ExitStack() as stack:

        def make(version, namespace=namespace):
            site = Site(version, tmp_path / f"site{len(made)}", rabbit_server, namespace)
            made.append(stack.enter_context(site))
            return site

        yield make
    for site in made:
        assert "Traceback" not in site.logs()


@pytest.fixture
def site(make_site, new, stored):
    """The new code on what the release stored, with no service started yet."""
    site = make_site(new, stored.namespace)
    stored.copy_to(site)
    return site
