"""Headless Chromium, which may reach only the console."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Locator, Page, expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# This only ends a hang.
PATIENCE_MS = 60_000
WIDE, NARROW = (1280, 860), (390, 800)


@contextmanager
def browse(console: str) -> Iterator[Page]:
    """Fails if a script does, if the page breaks its own content policy, or if it asks any other origin."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    faults: list[str] = []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser,
    ):
        page = browser.new_page(viewport={"width": WIDE[0], "height": WIDE[1]})
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: faults.extend([line.text] if "Content Security" in line.text else []))
        page.route(
            lambda url: not url.startswith(f"{console}/"), lambda route: faults.append(route.request.url)
        )
        yield page
    assert not faults


def tab_to(page: Page, control: Locator) -> None:
    expect(control).to_be_visible()
    for _ in range(80):
        if control.evaluate("control => control === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {control}")


def press(page: Page, control: Locator) -> None:
    tab_to(page, control)
    page.keyboard.press("Enter")


def look(page: Page, name: str) -> None:
    """Nothing may stick out sideways. `VIEWGATE_SCREENSHOTS` names a folder for pictures of the page."""
    expect(page.get_by_text("Loading…")).to_have_count(0)
    folder = os.environ.get("VIEWGATE_SCREENSHOTS")
    for width, height in (NARROW, WIDE):
        page.set_viewport_size({"width": width, "height": height})
        for scheme in ("dark", "light") if folder else ():
            page.emulate_media(color_scheme=scheme)
            page.evaluate("scrollTo(0, 0)")
            page.screenshot(path=Path(str(folder), f"{name}-{width}-{scheme}.png"), full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
