"""The page of `play` and a report in Debian's Firefox and WebKit, in a narrow window.

Playwright drives only its own builds of them, so they are sent WebDriver's commands directly.
"""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import subprocess
from types import SimpleNamespace

import aiohttp
import browsers
import psutil
import pytest
from helpers import HERE, wait_until

from reverie.reporting.report import report

pytestmark = pytest.mark.xdist_group("other browsers")


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.terminate()


@contextlib.contextmanager
def client():
    async def session():
        return aiohttp.ClientSession()

    with asyncio.Runner() as runner:
        http = runner.run(session())
        try:
            yield http, lambda waiting: runner.run(asyncio.wait_for(waiting, 120))
        finally:
            runner.run(http.close())


@contextlib.contextmanager
def firefox(home):
    """Over WebDriver BiDi, with no way to look up a name."""
    (home / "user.js").write_text('user_pref("network.dns.disabled", true);')
    words = ["firefox-esr", "--headless", "--profile", home, "--remote-debugging-port=0"]
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    with (
        running(words, env=environment, stderr=subprocess.PIPE) as firefox,
        client() as (http, wait),
    ):
        address = next(line for line in firefox.stderr if "BiDi listening" in line).split()[-1]
        channel, numbers = wait(http.ws_connect(f"{address}/session")), itertools.count()

        def call(method, **params):
            wait(channel.send_json({"id": next(numbers), "method": method, "params": params}))
            answer = wait(channel.receive_json())
            assert answer["type"] == "success", answer
            return answer["result"]

        def evaluate(code):
            asked = {"expression": f"JSON.stringify({code})", "awaitPromise": False}
            return json.loads(call("script.evaluate", target=tab, **asked)["result"]["value"])

        call("session.new", capabilities={})
        tab = {"context": call("browsingContext.getTree")["contexts"][0]["context"]}
        call("browsingContext.setViewport", viewport=browsers.PHONE["viewport"], **tab)
        yield SimpleNamespace(
            goto=lambda url: call("browsingContext.navigate", url=url, wait="complete", **tab),
            evaluate=evaluate,
            perform=lambda source: call("input.performActions", actions=[source], **tab),
            pointer="touch",
        )


@contextlib.contextmanager
def webkit(home):
    """WebKitGTK needs a display, has no touch under automation, and is at least 447 pixels wide."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with contextlib.ExitStack() as stack:
        screen = stack.enter_context(running(["Xvfb", "-displayfd", "1"], stdout=subprocess.PIPE))
        display = f":{screen.stdout.readline().strip()}"
        environment = {"HOME": str(home), "PATH": os.environ["PATH"], "DISPLAY": display}
        driver = stack.enter_context(
            running(["WebKitWebDriver", f"--port={port}"], env=environment)
        )
        wait_until(psutil.Process(driver.pid).net_connections)
        (http, wait), address = stack.enter_context(client()), f"http://127.0.0.1:{port}/session"

        def call(path, **body):
            response = wait(http.post(address + path, json=body))
            assert response.ok, wait(response.text())
            return wait(response.json())["value"]

        address += "/" + call("", capabilities={})["sessionId"]
        call("/window/rect", width=390, height=738)
        yield SimpleNamespace(
            goto=lambda url: call("/url", url=url),
            evaluate=lambda code: call("/execute/sync", script=f"return {code}", args=[]),
            perform=lambda source: call("/actions", actions=[source]),
            pointer="mouse",
        )


@pytest.fixture(scope="module")
def arm():
    with browsers.serving("zoo:arm-famle") as server:
        yield server


@pytest.fixture(scope="module")
def report_page(tmp_path_factory):
    return report([HERE / "stored/0.1.0/es"], tmp_path_factory.mktemp("report") / "report.html")


@pytest.mark.parametrize("opened", [firefox, webkit])
def test_the_arm_can_be_played_and_a_report_read(opened, arm, report_page, tmp_path):
    def shows(name, text):
        wait_until(lambda: text in page.evaluate(f"document.getElementById('{name}').innerText"))

    def press(key):
        actions = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        page.perform({"type": "key", "id": "keyboard", "actions": actions})

    def tap(selector):
        box = page.evaluate(
            f"document.querySelector('{selector}').getBoundingClientRect().toJSON()"
        )
        actions = [{"type": "pointerMove", "x": int(box["x"]) + 9, "y": int(box["y"]) + 9}]
        actions += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        kind = {"pointerType": page.pointer}
        page.perform({"type": "pointer", "id": "hand", "parameters": kind, "actions": actions})

    with opened(tmp_path) as page:
        page.goto(arm.address)
        shows("status", "to begin")
        tap("#step")
        shows("steps", "1")
        tap("#keys button")
        shows("action", "joint 1 ↻")
        press("d")
        shows("steps", "3")
        assert page.evaluate("document.getElementById('action').innerText") == "joint 3 ↺"
        assert page.evaluate(browsers.hidden("#status, #game, #controls button")) == []
        assert page.evaluate("document.querySelector('polyline.real').points.length") == 3

        page.goto(report_page.as_uri())
        assert min(page.evaluate("[...document.images].map(image => image.naturalWidth)")) > 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
