import asyncio
import base64
import contextlib
import io
import json
import os
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
import browsers
import numpy as np
import psutil
import pytest
from browsers import DESKTOP, PHONE, hidden, serving
from gymnasium import spaces
from helpers import HERE, is_gone, wait_until
from PIL import Image
from playwright.sync_api import expect

import reverie
from reverie.agents import agent_file
from reverie.play import command
from reverie.play.controls import Controls
from reverie.play.dream import DreamingAgent
from reverie.play.facts import facts_of
from reverie.play.server import MOST_TABS
from reverie.play.tab import Request, Tab
from reverie.spaces.actions import ActionCodec
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor

HOSTILE = "<img src=x onerror=alert(1)>&amp;.safetensors"
pytestmark = pytest.mark.xdist_group("play")


@pytest.fixture(scope="module")
def doom(tmp_path_factory):
    path = tmp_path_factory.mktemp("play") / HOSTILE
    shutil.copy(agent_file.locate("zoo:doom-dreamer"), path)
    with serving(path) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as chromium:
        yield chromium


@contextlib.contextmanager
def opened(browser, server, device=DESKTOP, changed=None):
    """`changed` may edit each view on its way to the page."""

    def relay(ours):
        def forward(text):
            message = json.loads(text)
            if "view" in message:
                changed(message["view"])
            ours.send(json.dumps(message))

        ours.connect_to_server().on_message(forward)

    with browser.new_page(**device) as page:
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: faults.append(line.text))
        page.on(
            "request",
            lambda request: faults.extend([request.url] * ("127.0.0.1" not in request.url)),
        )
        if changed:
            page.route_web_socket("**/socket", relay)
        page.goto(server.address)
        page.wait_for_selector("#main")
        yield page
        assert not [fault for fault in faults if not str(fault).startswith("data:")]


def touch(page, *selectors):
    """A finger on each of these, and none elsewhere."""
    boxes = [page.locator(selector).bounding_box() for selector in selectors]
    points = [{"x": box["x"] + 9, "y": box["y"] + 9, "id": at} for at, box in enumerate(boxes)]
    if not hasattr(page, "fingers"):
        page.fingers = page.context.new_cdp_session(page)
    kind = "touchStart" if points else "touchEnd"
    page.fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def pixels(view):
    picture = base64.b64decode(view["dream"]["image"].partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(picture)), float)


def tab_for(agent, env=None):
    saved, factory, absence = command._opened(str(agent), env, {})
    tab = Tab(saved, DreamingAgent(saved), factory, absence)
    tab._dream._random = np.random.default_rng(0)  # a dream ends by chance
    tab._dream.restart()
    return contextlib.closing(tab)


def test_a_person_and_the_agent_take_turns_in_dooms_dream(doom, browser):
    with opened(browser, doom) as page, opened(browser, doom) as other:
        status, steps, action = map(page.locator, ["#status", "#steps", "#action"])
        assert page.inner_text("h1").endswith(HOSTILE)
        assert page.inner_text("#goal").startswith("Dodge the fireballs")
        left, right = (page.get_by_role("button", name=name) for name in ("left", "right"))
        assert left.bounding_box()["x"] < right.bounding_box()["x"]
        for name, width in ("dream", 80), ("seen", 80), ("game", 160):
            expect(page.locator(f"#{name}")).to_have_js_property("naturalWidth", width)
        expect(page.locator("#latents")).to_be_hidden()

        page.keyboard.press("n")
        expect(steps).to_have_text("1")
        assert float(page.inner_text("#reward")) == pytest.approx(4, abs=0.2)
        assert (page.inner_text("#real-score"), action.inner_text()) == ("4", "do nothing")
        page.focus("#restart")
        page.keyboard.press("ArrowLeft")
        expect(action).to_have_text("left")
        expect(status).to_have_text("Paused. Each of the game's keys takes one step.")
        page.focus("#speed")
        page.keyboard.press("ArrowRight")
        expect(status).to_contain_text("The arrow keys move this slider")
        assert (page.input_value("#speed"), steps.inner_text()) == ("1", "2")
        page.keyboard.press("Escape")
        page.keyboard.press("ArrowRight")
        expect(action).to_have_text("right")

        page.keyboard.press("b")
        expect(page.locator("#origin")).to_have_text("the model's copy of a real frame")
        assert not any(map(str.isdigit, page.inner_text("#reward") + page.inner_text("#ending")))
        assert page.inner_text("#score") == page.inner_text("#real-score") == "12"

        page.keyboard.press("t")
        page.keyboard.press("p")
        expect(status).to_have_text("The agent plays inside the model.")
        page.keyboard.press("ArrowLeft")
        expect(status).to_have_text("You play inside the model.")
        page.click("#pause")
        page.keyboard.press("r")
        expect(steps).to_have_text("0")
        assert other.inner_text("#steps") == "0"
    wait_until(lambda: all(map(is_gone, psutil.Process(doom.pid).children())))


def test_on_a_phone_a_finger_plays_and_endings_are_said_beside_the_picture(doom, browser):
    over = {"dream": False, "real": False}

    def end(view):
        for side, ended in over.items():
            view[side]["ended"] = ended

    with opened(browser, doom, PHONE, end) as page:
        status, needed = page.locator("#status"), "#status, img, #controls button"
        expect(page.locator("#pictures")).to_contain_class("strips")
        assert page.evaluate(hidden(needed)) == []
        touch(page, '[data-keys="→"]')
        page.wait_for_selector("#steps:text-matches('[2-9]')")
        assert page.inner_text("#action") == "right"
        touch(page)
        expect(page.locator("#action")).to_have_text("do nothing")
        page.tap("#pause")
        page.tap("#restart")
        expect(page.locator("#steps")).to_have_text("0")

        over["real"] = True
        page.tap("#step")
        expect(status).to_contain_text("The real game has ended, so Back to reality is off")
        expect(page.locator("#return")).to_be_disabled()
        over.update(real=False, dream=True)
        page.tap("#step")
        expect(status).to_contain_text("The dream has ended")
        assert page.locator("button:enabled span").all_inner_texts() == [
            "Restart",
            "Back to reality",
        ]
        assert page.locator("#keys button:enabled").count() == 0
        assert page.evaluate(hidden(needed)) == []
        over["dream"] = False
        page.tap("#restart")
        expect(page.locator("#step")).to_be_enabled()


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
            return [(await client.get(path)).status for path in ("/", "/tab.py")]

    assert in_a_thread(statuses()) == [200, 404]
    listening = [
        link for link in psutil.Process(doom.pid).net_connections() if link.status == "LISTEN"
    ]
    assert [link.laddr for link in listening] == [("127.0.0.1", urlsplit(doom.address).port)]


def test_numbers_are_plotted_by_name_and_ctrl_c_ends_it_with_tabs_open(browser):
    async def crowd(address):
        async with aiohttp.ClientSession(address) as client:
            tabs = [await client.ws_connect("/socket") for _ in range(MOST_TABS)]
            greetings = [next(iter(await tab.receive_json())) for tab in tabs]
            await tabs[0].send_json({"do": "step", "temperature": -1})
            refusal = await tabs[0].receive_json()
            await tabs[0].send_json({"do": "step"})
            return greetings, refusal["error"], (await tabs[0].receive_json())["view"]["steps"]

    with serving("zoo:arm-famle") as server, opened(browser, server, PHONE) as page:
        titles = page.locator(".plot figcaption span").all_inner_texts()
        assert (len(titles), titles[:2], titles[-1]) == (
            13,
            ["reward", "joint 1 angle (°)"],
            "tip y",
        )
        assert page.inner_text(".time").split() == ["\N{MINUS SIGN}20", "now", "+20"]
        assert page.evaluate(hidden("#status, #game, #legend, #controls button")) == []
        for promise in "#spread-legend", "#temperature-panel":  # its model draws nothing
            expect(page.locator(promise)).to_be_hidden()
        page.tap("#step")
        touch(page, '[data-keys="→"]', '[data-keys="D"]')
        expect(page.locator("#action")).to_have_text("joint 1 ↺, joint 3 ↺")
        touch(page)
        real_rewards = page.locator(".plot polyline.real").first.get_attribute("points").split()
        assert len(real_rewards) == int(page.inner_text("#steps")) == 3
        before = page.locator(".plot output").last.inner_text()
        page.get_by_label("tip y").scroll_into_view_if_needed()
        page.get_by_label("tip y").tap(position={"x": 12, "y": 12})
        expect(page.locator(".plot output").last).not_to_have_text(before)

        greetings, refusal, steps = in_a_thread(crowd(server.address))
        assert greetings == ["setup"] * (MOST_TABS - 1) + ["error"]
        assert ("temperature" in refusal, steps) == (True, 1)
        os.killpg(server.pid, signal.SIGINT)
        assert server.wait(10) == 130
        expect(page.locator("#status")).to_contain_text("has stopped")
        assert page.evaluate(hidden("#status, #game")) == []
        assert page.locator("button:enabled, input:enabled").count() == 0
        assert "Traceback" not in server.stderr.read()


def test_one_key_brings_the_dream_back_to_what_the_model_makes_of_reality():
    with tab_for("zoo:doom-dreamer") as tab:
        for _ in range(20):
            dreamed = tab.answer(Request(do="step", keys={"←"}, temperature=2))
        back = tab.answer(Request(do="return"))
        seen, dream = tab._dream.real.seen["image"], tab._dream
        error = np.abs(dream.agent.decode(dream.state)["image"] - seen.astype(float)).mean()
    assert (pixels(back) != pixels(dreamed)).any()
    assert (back["steps"], back["dream"]["score"]) == (20, 80)
    assert error < 10


def test_every_slider_visibly_changes_the_frame(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    with tab_for("zoo:doom-dream") as tab:
        sliders = tab.describe("")["sliders"]
        assert len(sliders) > 8
        for index, slider in enumerate(sliders):
            tab.answer(Request(do="restart"))
            ends = (Request(do="latent", index=index, value=slider[end]) for end in ("low", "high"))
            low, high = (pixels(tab.answer(end)) for end in ends)
            assert np.abs(high - low).mean() > 3


def test_an_environment_may_name_its_goal_actions_and_numbers():
    names = {"goal": "Go home.", "action_names": ["thrust"], "observation_names": ["x", "v"]}
    env = SimpleNamespace(metadata=names, unwrapped=SimpleNamespace())
    space = spaces.Dict(clock=spaces.Box(0, 1, (1,)), pose=spaces.Box(0, 1, (1,)))
    preprocessor = Preprocessor(space, spaces.Box(-1, 1), ObservationSettings(), 2)
    assert facts_of("Own-v0", env, preprocessor) == (15, *names.values())
    assert facts_of("Own-v0", None, preprocessor).observation_names == ["clock", "pose"]


@pytest.mark.parametrize("method", ["mpc", "dream"])
def test_the_temperature_widens_the_futures(method):
    stored = HERE / "stored/0.1.0" / method
    with tab_for(stored) as tab:
        tab.answer(Request(do="step", agent=True))
        assert tab.describe("")["stochastic"]
        cold, warm = (tab.answer(Request(do="look", temperature=heat)) for heat in (0, 1))
    spreads = [np.ptp(np.array(view["futures"])[:, :, 0], axis=1).max() for view in (cold, warm)]
    assert spreads[0] < 1e-4 < spreads[1]


def test_without_the_real_game_the_dream_says_why_and_goes_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    with tab_for("zoo:doom-dreamer") as tab:
        view, setup = tab.answer(Request(do="step", keys={"→"})), tab.describe("")
    assert ("real" in view, view["steps"], view["action"]) == (False, 1, "right")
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


@pytest.mark.parametrize(
    ("space", "names", "vector", "words"),
    [
        (CAR, [("left", "right"), "gas", "brake"], [-0.5, 1, -1], "left 0.5, gas"),
        (CAR, (), [0, -1, 0], "action[2] = 0.5"),
        (CAR, (), [0, -1, -1], "do nothing"),
        (spaces.Discrete(4), ATARI, [0, 0, 0, 1], "up fire"),
        (spaces.Discrete(3), (), [0, 1, 0], "action: choice 1"),
        (spaces.MultiBinary(2), ["pump", "fan"], [0, 1], "fan on"),
    ],
)
def test_actions_are_put_in_the_words_of_the_keys(space, names, vector, words):
    assert Controls(ActionCodec(space), names).describe(np.float32(vector)) == words


@pytest.mark.parametrize("names", [(), ("LEFT", "RIGHT")])
def test_of_two_choices_the_last_is_kept(names):
    controls = Controls(ActionCodec(spaces.Discrete(2)), names)
    assert controls.action([], controls.action(["→"])).tolist() == [0, 1]
