import shutil
from contextlib import ExitStack
from enum import StrEnum
from functools import cache
from pathlib import Path

import pytest
from django.test import Client
from django.urls import reverse
from playwright.sync_api import expect, sync_playwright

from imaging.volume import Volume
from tests.browser.viewer import ViewerPage
from tests.designs import launch_with_design
from tests.factories import create_study_fixture, get_session
from tests.services import require_dependency
from tests.study_cache import get_cached_study

# The headless shell is the same engine without the browser's user interface, and takes less CPU time.
CHROMIUM_NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
NO_BACKGROUND_NETWORK_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
FIREFOX_NAMES = ["firefox-esr", "firefox"]
FIREFOX_PREFERENCES = {"webgl.disabled": True, "network.dns.disabled": True}
# Presents Chromium's emulated WebGL as a GPU, so that the viewer renders with Cornerstone.
MOCK_GPU_SCRIPT = """{
    const { getContext } = HTMLCanvasElement.prototype, { getParameter } = WebGL2RenderingContext.prototype;
    HTMLCanvasElement.prototype.getContext = function (type, options) {
        return getContext.call(this, type, { ...options, failIfMajorPerformanceCaveat: false });
    };
    const UNMASKED_RENDERER = 0x9246;
    WebGL2RenderingContext.prototype.getParameter = function (name) {
        return name === UNMASKED_RENDERER ? "Mock GPU" : getParameter.call(this, name);
    };
    window.hasMockGpu = true;
}"""
VIEWER_BUNDLE = Path(__file__).parents[2] / "static" / "viewer" / "viewer.js"
# A 1366×768 display minus the browser's toolbars.
LAPTOP_VIEWPORT = {"width": 1366, "height": 650}
# A report draws all its figures before its load event, which is slow on a busy machine.
NAVIGATION_TIMEOUT_MS = 120_000

expect.set_options(timeout=20_000)


class BrowserName(StrEnum):
    CHROMIUM = "chromium"
    FIREFOX = "firefox"


def pytest_generate_tests(metafunc):
    """Repeat the viewer's tests in Firefox, and those marked `both_renderers` in Chromium with a mock GPU."""
    if not metafunc.definition.path.name.startswith("test_viewer_"):
        return
    markers = {marker.name for marker in metafunc.definition.iter_markers()}
    variants = [pytest.param(BrowserName.CHROMIUM, False, id="chromium")]
    if "both_renderers" in markers:
        variants.append(pytest.param(BrowserName.CHROMIUM, True, id="cornerstone"))
    if "chromium_only" not in markers:
        marks = [] if "firefox_in_ci" in markers else [pytest.mark.extended]
        variants.append(pytest.param(BrowserName.FIREFOX, False, id="firefox", marks=marks))
    metafunc.parametrize(("browser_name", "has_gpu"), variants)


@pytest.fixture
def browser_name():
    return BrowserName.CHROMIUM


@pytest.fixture
def has_gpu():
    return False


def launch_browser(playwright, name):
    executable_names = FIREFOX_NAMES if name == BrowserName.FIREFOX else CHROMIUM_NAMES
    executable = next(filter(None, map(shutil.which, executable_names)), None)
    require_dependency(executable, f"None of {executable_names} is on PATH")
    if name == BrowserName.FIREFOX:
        # This channel drives an unpatched Firefox through WebDriver BiDi.
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=executable, firefox_user_prefs=FIREFOX_PREFERENCES
        )
    return playwright.chromium.launch(executable_path=executable, args=NO_BACKGROUND_NETWORK_FLAGS)


@pytest.fixture(scope="module")
def get_browser():
    """A function that returns a browser by name, launching it once. Module scope stops Playwright's event loop."""
    require_dependency(VIEWER_BUNDLE.exists(), "The viewer is not built: run `npm ci && npm run build` in frontend/")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright, ExitStack() as browsers:
        # Playwright's synchronous API runs an event loop in this thread, so Django would raise on any query.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        yield cache(lambda name: browsers.enter_context(launch_browser(playwright, name)))


@pytest.fixture
def browser(get_browser, browser_name):
    return get_browser(browser_name)


@pytest.fixture
def create_page(browser, has_gpu, live_server):
    """A function that opens a page in a new browser context. An uncaught script error in any tab fails the test."""
    contexts, errors = [], []

    def open_page(has_gpu=has_gpu, **options):
        context = browser.new_context(**{"base_url": live_server.url, "viewport": LAPTOP_VIEWPORT, **options})
        if has_gpu:
            context.add_init_script(MOCK_GPU_SCRIPT)
        context.on("weberror", lambda event: errors.append(event.error.stack or event.error.message))
        context.set_default_navigation_timeout(NAVIGATION_TIMEOUT_MS)
        contexts.append(context)
        return context.new_page()

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def page(create_page):
    return create_page()


@pytest.fixture
def study_fixture(transactional_db):
    """A launched study, committed so that the live server's threads can query it."""
    return get_cached_study(create_study_fixture, reader_count=1)


@pytest.fixture
def reads(study_fixture):
    """The reads of the first reader's first session, in order."""
    return list(get_session(study_fixture.reader).reads.all())


@pytest.fixture
def log_in(live_server, settings):
    """A function that gives `page` the session cookie of `user`, and returns the page."""

    def log_in(page, user):
        client, name = Client(), settings.SESSION_COOKIE_NAME
        client.force_login(user)
        page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
        return page

    return log_in


@pytest.fixture
def open_read(create_page, log_in):
    """A function that opens `read` as its reader, in `page` or a new context, without waiting for the image."""

    def open_read(read, page=None):
        page = log_in(page or create_page(), read.session.reader.user)
        page.goto(reverse("readerstudy:read", args=[read.id]))
        return ViewerPage(page)

    return open_read


@pytest.fixture
def viewer(open_read, reads):
    """A ViewerPage for the first read, with its image loaded."""
    return open_read(reads[0]).wait_for_image()


@pytest.fixture
def launch_reads(transactional_db):
    """A function that launches a one-reader study with `items` and returns the reads of its first session."""

    def launch_reads(items):
        return list(
            get_session(
                launch_with_design(create_study_fixture(reader_count=1, launch=False), items=items).reader
            ).reads.all()
        )

    return launch_reads


@pytest.fixture
def show_volume(open_read, create_page, transactional_db):
    """A function that creates a one-case study from `voxels` and `affine` and returns its loaded ViewerPage."""

    def open_volume(voxels, affine, modality="CT", **page_options):
        volume = Volume(voxels.astype("int16"), affine, modality)
        study_fixture = create_study_fixture(
            case_count=1, reader_count=1, volume=lambda seed: volume, modality=modality
        )
        return open_read(get_session(study_fixture.reader).reads.get(), create_page(**page_options)).wait_for_image()

    return open_volume
