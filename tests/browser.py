"""Headless Chromium, from PATH."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)


@contextmanager
def open_page(url, width=1280, height=900, loopback_name=None):
    """The page, with its script errors in `page.faults` and its requests in `page.asked`."""
    with sync_playwright() as playwright:
        names = f"MAP {loopback_name} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        rules = [f"--host-resolver-rules={names}"] if loopback_name else []
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=rules)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.faults, page.asked = [], []
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("request", lambda request: page.asked.append(request.url))
        page.goto(url)
        yield page
        browser.close()
