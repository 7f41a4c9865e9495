"""Headless Chromium. Set SCREENSHOTS to a folder to keep a picture of each page that a test looks at."""

import os
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import program

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, **options):
    """A script's error, a breach of the content security policy or a request to another host fails the test."""
    page, problems = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
    yield page
    page.context.close()
    assert problems == [], problems


def look(page, name):
    """Every page must fit a phone's width too."""
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_load_state()
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
