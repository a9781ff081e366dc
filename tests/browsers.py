"""A real browser, kept to loopback, and a server for it to visit."""

import contextlib
import os
import shutil
import signal
import subprocess

from helpers import COMMAND
from playwright.sync_api import expect, sync_playwright

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1100, "height": 700}}


@contextlib.contextmanager
def serving(*arguments):
    words = [*COMMAND, "play", *map(str, arguments), "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, text=True, start_new_session=True, **pipes) as server:
        try:
            server.address = server.stdout.readline().strip()
            assert server.address.startswith("http://127.0.0.1:"), server.stderr.read()
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def hidden(selector):
    """Code that lists which of these elements are off the screen, or under another."""
    return f"""[...document.querySelectorAll({selector!r})].filter((element) => {{
      const box = element.getBoundingClientRect(), middle = (box.left + box.right) / 2;
      const shown = (y) => element.contains(document.elementFromPoint(middle, y));
      return box.right > innerWidth || !shown(box.top + 2) || !shown(box.bottom - 2);
    }}).map((element) => element.id || element.textContent)"""


@contextlib.contextmanager
def chromium():
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])
