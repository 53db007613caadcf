"""Headless Chromium from PATH, or Firefox if BITBANDIT_TEST_FIREFOX names its program."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
FIREFOX = os.environ.get("BITBANDIT_TEST_FIREFOX")
BROWSER = FIREFOX or CHROMIUM


@contextmanager
def open_browser(loopback_name=None):
    with sync_playwright() as playwright:
        names = f"MAP {loopback_name} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        rules = [f"--host-resolver-rules={names}"] if loopback_name else []
        if FIREFOX and not rules:
            browser = playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=rules)
        yield browser
        browser.close()


def open_tab(browser, url, width=1280, height=900, **options):
    """The page, with its script errors in `page.faults` and its requests in `page.asked`."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.faults, page.asked = [], []
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("request", lambda request: page.asked.append(request.url))
    page.goto(url)
    return page


@contextmanager
def open_page(url, loopback_name=None):
    with open_browser(loopback_name) as browser:
        yield open_tab(browser, url)
