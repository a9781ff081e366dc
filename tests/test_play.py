import asyncio
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from helpers import COMMAND, HERE, is_gone, wait_until
from playwright.sync_api import expect, sync_playwright

import reverie
from reverie.agents import agent_file
from reverie.envs.actions import ActionCodec
from reverie.play import command
from reverie.play.controls import Controls
from reverie.play.dream import Dreamer
from reverie.play.server import MOST_TABS
from reverie.play.tab import Request, Tab

HOSTILE = "<img src=x onerror=alert(1)>&amp;.safetensors"
pytestmark = pytest.mark.xdist_group("play")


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


@pytest.fixture(scope="module")
def doom(tmp_path_factory):
    path = tmp_path_factory.mktemp("play") / HOSTILE
    shutil.copy(agent_file.locate("zoo:doom-dreamer"), path)
    with serving(path) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@contextlib.contextmanager
def opened(browser, server, width=1100):
    with browser.new_page(viewport={"width": width, "height": 700}) as page:
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: faults.append(line.text))
        page.on("request", lambda own: faults.extend([own.url] * ("127.0.0.1" not in own.url)))
        page.goto(server.address)
        page.wait_for_selector("#main")
        yield page
        assert not [own for own in faults if not str(own).startswith("data:")]


def tab_for(agent, env=None):
    saved, factory, absence = command._opened(str(agent), env, {})
    return contextlib.closing(Tab(saved, Dreamer(saved), factory, absence))


def test_a_person_and_the_agent_take_turns_in_dooms_dream(doom, browser):
    with opened(browser, doom, width=360) as page, opened(browser, doom) as other:
        assert page.inner_text("h1").endswith(HOSTILE)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.inner_text("#keys").split() == ["→", "right", "←", "left"]
        for name, width in ("dream", 80), ("seen", 80), ("game", 160):
            expect(page.locator(f"#{name}")).to_have_js_property("naturalWidth", width)

        page.keyboard.press("n")
        expect(page.locator("#steps")).to_have_text("1")
        assert float(page.inner_text("#reward")) == pytest.approx(4, abs=0.2)
        assert page.inner_text("#real-score") == "4"
        page.keyboard.down("ArrowLeft")
        page.keyboard.press("n")
        expect(page.locator("#action")).to_have_text("2")
        page.keyboard.up("ArrowLeft")

        before = page.get_attribute("#dream", "src")
        for slider in page.locator("#sliders input").all()[:8]:
            slider.fill("0" if slider.input_value() != "0" else "1")
        expect(page.locator("#dream")).not_to_have_attribute("src", before)

        page.keyboard.press("t")
        page.keyboard.press("p")
        expect(page.locator("#status")).to_have_text("The agent plays inside the model.")
        page.wait_for_selector("#steps:text-matches('^\\\\d\\\\d+$')")
        page.click("#pause")
        page.keyboard.press("t")
        page.keyboard.press("r")
        expect(page.locator("#steps")).to_have_text("0")
        expect(page.locator("#status")).to_have_text("Paused. You play.")
        assert other.inner_text("#action") == "none"
    wait_until(lambda: all(map(is_gone, psutil.Process(doom.pid).children())))


def in_a_thread(coroutine):
    """Playwright has this thread's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def test_only_its_own_page_is_answered(doom):
    async def statuses():
        async with aiohttp.ClientSession(doom.address) as client:
            for headers in (
                {"Origin": "http://elsewhere.test"},
                {"Origin": "http://127.0.0.1:1"},
                {"Origin": "null"},
                {"Host": "elsewhere.test", "Origin": "http://elsewhere.test"},
                {"Sec-Fetch-Site": "cross-site"},
            ):
                assert (await client.get("/", headers=headers)).status == 403
                with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                    await client.ws_connect("/socket", headers=headers)
            return [(await client.get(own)).status for own in ("/", "/tab.py")]

    assert in_a_thread(statuses()) == [200, 404]
    listening = [
        own for own in psutil.Process(doom.pid).net_connections() if own.status == "LISTEN"
    ]
    assert [own.laddr for own in listening] == [("127.0.0.1", urlsplit(doom.address).port)]


def test_numbers_are_plotted_and_ctrl_c_ends_it_with_tabs_open(browser):
    async def crowd(address):
        async with aiohttp.ClientSession(address) as client:
            tabs = [await client.ws_connect("/socket") for _ in range(MOST_TABS)]
            greetings = [next(iter(await own.receive_json())) for own in tabs]
            await tabs[0].send_json({"do": "step", "temperature": -1})
            refusal = await tabs[0].receive_json()
            await tabs[0].send_json({"do": "step"})
            return greetings, refusal["error"], (await tabs[0].receive_json())["view"]["steps"]

    with serving("zoo:arm-famle") as server, opened(browser, server) as page:
        expect(page.locator("canvas")).to_have_count(13)
        greetings, refusal, steps = in_a_thread(crowd(server.address))
        assert greetings == ["setup"] * (MOST_TABS - 1) + ["error"]
        assert ("temperature" in refusal, steps) == (True, 1)
        os.killpg(server.pid, signal.SIGINT)
        assert server.wait(10) == 130
        expect(page.locator("#status")).to_contain_text("has stopped")
        assert "Traceback" not in server.stderr.read()


def test_one_key_brings_the_dream_back_to_what_the_model_makes_of_reality():
    with tab_for("zoo:doom-dreamer") as tab:
        for _ in range(20):
            dreamed = tab.answer(Request(do="step", keys={"←"}, temperature=2))
        back = tab.answer(Request(do="return"))
        seen, dream = tab._dream.real.seen["image"], tab._dream
        error = np.abs(dream.dreamer.decode(dream.state)["image"] - seen.astype(float)).mean()
    assert back["latents"] != dreamed["latents"]
    assert (back["steps"], back["figures"][2]) == (20, 80)
    assert error < 10


@pytest.mark.parametrize("method", ["mpc", "dream"])
def test_the_temperature_widens_the_futures(method):
    stored = HERE / "stored/0.1.0" / method
    with tab_for(stored) as tab:
        tab.answer(Request(do="step", agent=True))
        cold, warm = (tab.answer(Request(do="look", temperature=own)) for own in (0, 1))
    spreads = [np.ptp(np.array(own["futures"])[:, :, 0], axis=1).max() for own in (cold, warm)]
    assert spreads[0] < 1e-4 < spreads[1]


def test_without_the_real_game_the_dream_says_why_and_goes_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    with tab_for("zoo:doom-dreamer") as tab:
        view, setup = tab.answer(Request(do="step", keys={"→"})), tab.describe("")
    assert ("real" in view, view["steps"], view["action"]) == (False, 1, [1])
    assert "doom" in view["absence"]
    assert setup["rate"] == 35 / 4


def test_no_model_and_a_port_in_use_are_explained():
    with pytest.raises(reverie.InputError, match="no learned model"):
        command.play("zoo:aquarium-coop", 0, False, None, {})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(reverie.InputError, match=f"port {port}: Address already in use"):
            command.play("zoo:doom-dreamer", port, False, None, {})


CAR = spaces.Box(np.float32([-1, 0, 0]), 1)
ATARI = ["NOOP", "FIRE", "UP", "UPFIRE"]


@pytest.mark.parametrize(
    ("space", "meanings", "held", "action"),
    [
        (CAR, (), [], [0, 0, 0]),
        (CAR, (), ["←", "↑"], [-1, 1, 0]),
        (CAR, (), ["↓"], [0, 0, 1]),
        (spaces.Discrete(3, start=-1), (), [], [0]),
        (spaces.Discrete(3, start=-1), (), ["→"], [1]),
        (spaces.Discrete(6), (), ["5"], [4]),
        (spaces.Discrete(4), ATARI, ["Space"], [1]),
        (spaces.Discrete(4), ATARI, ["Space", "↑"], [3]),
        (spaces.MultiBinary(2), (), ["2"], [0, 1]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(2, 4)]), (), ["→", "↑"], [1, 4]),
    ],
)
def test_keys_give_actions(space, meanings, held, action):
    codec = ActionCodec(space)
    assert codec.decode(Controls(codec, meanings).action(held)[None]).ravel().tolist() == action


def test_of_two_choices_the_last_is_kept():
    controls = Controls(ActionCodec(spaces.Discrete(2)))
    assert controls.action([], controls.action(["→"])).tolist() == [0, 1]
