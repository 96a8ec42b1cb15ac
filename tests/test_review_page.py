"""The review page in Chromium."""

import shutil

import pytest
from helpers import compose_speech
from playwright.sync_api import expect, sync_playwright
from review_logs import add_event, serve_log

from livecls.runtime.example_store import read_examples

CHROMIUM_PATH = shutil.which("chromium")
MARKUP_LABEL = "<b>cat</b>"
pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH)


@pytest.fixture
def page(browser, tmp_path):
    """A phone-sized touch screen, on a log of three events. Only the newest has a clip."""
    log_path, errors = tmp_path / "home.db", []
    add_event(log_path, 1, "dog", source="yard")
    add_event(log_path, 2, MARKUP_LABEL)
    add_event(log_path, 3, "yes", samples=compose_speech("yes"))
    viewport = {"width": 360, "height": 740}
    with serve_log(log_path) as url, browser.new_page(viewport=viewport, has_touch=True) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        expect(page.locator(".label")).to_contain_text(["yes", MARKUP_LABEL, "dog"])
        yield page
    assert errors == []


def test_keys_review_events_and_new_events_appear(page, tmp_path):
    verdicts = page.locator(".verdict")
    page.keyboard.press("Space")
    page.wait_for_function("() => document.querySelector('audio').played.length")
    expect(page.locator("canvas")).to_have_attribute("height", "128")
    page.keyboard.type("wrl")
    page.get_by_label("What was it?").fill("wolf")
    page.keyboard.press("Enter")
    expect(verdicts).to_have_text(["✗ wrong", "✓ right", "→ wolf"])
    page.keyboard.type("uu")
    expect(verdicts).to_have_text(["✗ wrong", "", ""])
    add_event(tmp_path / "home.db", 4, "cow")
    expect(page.locator(".label")).to_contain_text(["cow", "yes", MARKUP_LABEL, "dog"])
    expect(page.locator("#title")).to_contain_text(MARKUP_LABEL)


def test_touch_filters_corrects_and_applies(page):
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    page.get_by_label("Source").fill("yard")
    page.keyboard.press("Enter")
    expect(page.locator(".label")).to_have_text(["dog · 90%"])
    page.get_by_text("Clear filters").tap()
    expect(page.locator("#total")).to_have_text("3 events")
    page.locator("#timeline button:enabled").last.click()
    expect(page.locator(".label")).to_have_text(["yes · 90%"])
    page.locator("#relabel").tap()
    page.get_by_role("button", name="dog").tap()
    page.locator("#apply").tap()
    expect(page.locator("#counts")).to_have_text("1 reviewed, 1 applied")
    assert [(example.label, example.true_label) for example in read_examples()] == [("yes", "dog")]
    page.locator("#revert").tap()
    expect(page.locator("#counts")).to_have_text("1 reviewed, 0 applied")
