"""Real browsers, which can reach nothing but loopback."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1100, "height": 700}}


@contextlib.contextmanager
def chromium():
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])
