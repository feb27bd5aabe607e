import shutil

import pytest

_FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[f"--disable-{flag}" for flag in _FLAGS])


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if anything reaches the console, or if the page asks for anything but itself."""
    context, complaints = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True), []
    context.set_default_timeout(60_000)

    def open_page(path):
        tab, own = context.new_page(), (path.as_uri(), "data:", "blob:")
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", lambda error: complaints.append(str(error)))
        tab.on("request", lambda request: request.url.startswith(own) or complaints.append(request.url))
        tab.goto(path.as_uri())
        return tab

    open_page.complaints = complaints
    yield open_page
    context.close()
    assert complaints == []
