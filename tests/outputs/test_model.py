"""`agent.model`, for every kind of agent that has one."""

import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pins
import pytest
from gymnasium.utils.env_checker import check_env

import reverie
from reverie.agents import agent_file
from reverie.agents.protocols import model_weights
from reverie.export.writing import export
from reverie.spaces.decoding import ObservationDecoder
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.readings import Reading

STORED = [f"{pins.STORED}/0.1.0/{name}@last" for name in ("world-model", "dream", "mpc")]
ZOO = [f"zoo:{name}" for name in ("carracing", "doom-dream", "doom-dreamer", "arm-famle")]
ZOO += ["zoo:carracing-dreamer"]
pytestmark = [pytest.mark.xdist_group("model"), pytest.mark.filterwarnings("ignore:.*WARN")]


@pytest.mark.parametrize("name", STORED + ZOO, ids=lambda name: name.rpartition("/")[2])
def test_each_model_imagines_and_is_an_environment(name):
    agent = reverie.load(name)
    model, shape = agent.model, agent.model.observation_space.shape
    agent.observation_space.seed(0), model.action_space.seed(0)
    seen = agent.observation_space.sample()
    plans = np.array([[model.action_space.sample() for _ in range(3)] for _ in range(2)])
    state = model.observe(seen, model.observe(seen), plans[0, 0])
    future = model.imagine(state, plans, samples=4, seed=1)
    assert future.observations.shape == (4, 2, 3, *shape)
    assert future.rewards.shape == future.continues.shape == (4, 2, 3)
    assert np.isfinite(future.rewards).all()
    assert 0.9 < future.continues.mean() <= 1  # none of these tasks ends so soon
    assert (future.rewards[:, 0] != future.rewards[:, 1]).any()  # the plans differ
    np.testing.assert_equal(model.imagine(state, plans, samples=4, seed=1), future)
    assert model.decode(model.encode(seen)).shape == shape
    check_env(model.as_env("rgb_array"), skip_close_check=True)


@pytest.mark.parametrize("name", STORED + ZOO[1:4], ids=lambda name: name.rpartition("/")[2])
def test_each_model_exports_as_a_graph_that_imagines_the_same(name, tmp_path):
    """Two observations, and then two steps of imagination."""
    graph = onnxruntime.InferenceSession(export(name, tmp_path / "model.onnx", model=True))
    agent, ports = reverie.load(name), {port.name: port.shape for port in graph.get_inputs()}
    model, space = agent.model, agent.observation_space
    space.seed(0), model.action_space.seed(0)
    seen, actions = [space.sample(), space.sample()], [model.action_space.sample() for _ in "abc"]
    future = model.imagine(
        model.observe(seen[1], model.observe(seen[0]), actions[0]), actions[1:], samples=None
    )
    state, found = np.zeros(ports.get("state", 0), np.float32), []
    for time, action in enumerate(actions):
        shown = seen[min(time, 1)] if time < 2 or "state" in ports else found[-1][0]
        feed = {"observation": shown.astype(space.dtype), "action": np.asarray(action)}
        feed |= {"state": state, "imagined": np.array(time == 2)} if "state" in ports else {}
        found.append(graph.run(None, feed))
        state = found[-1][-1]
    for part, wanted in zip(zip(*found[1:], strict=True), future, strict=False):
        slack = 1 if wanted.dtype == np.uint8 else 1e-3
        np.testing.assert_allclose(np.float32(part), wanted[0], atol=slack)


def test_numbers_are_in_the_environments_units():
    model, env = reverie.load("zoo:arm-famle").model, gym.make("reverie/Arm-v0")
    env.action_space.seed(0)
    first, actions = env.reset(seed=0)[0], [env.action_space.sample() for _ in range(5)]
    np.testing.assert_allclose(model.decode(model.encode(first)), first, atol=1e-5)
    future = model.imagine(model.observe(first), actions)
    real, rewards, *_ = map(np.array, zip(*map(env.step, actions), strict=True))
    error = np.abs(future.observations.mean(axis=0) - real).mean()
    assert error < 0.5 * np.abs(first - real).mean()
    np.testing.assert_allclose(future.rewards.mean(axis=0), rewards, atol=0.1)


def test_a_shipped_dream_begins_at_a_real_frame_and_its_samples_part_ways():
    model = reverie.load("zoo:doom-dream").model
    with gym.make("reverie/DoomTakeCover-v0") as env:
        state = model.observe(env.reset(seed=0)[0])
    assert np.abs(model.as_env().reset(seed=0)[0] - model.decode(state).astype(float)).mean() < 8
    spread = model.imagine(state, [0] * 40).observations.std(axis=0).mean(axis=(1, 2, 3))
    assert spread[-1] > 1.5 * spread[0]


def test_standing_still_in_dooms_dream_is_safe_at_first_and_then_fatal():
    model = reverie.load("zoo:doom-dreamer").model
    with gym.make("reverie/DoomTakeCover-v0") as env:
        state = model.observe(env.reset(seed=0)[0])
    alive = model.imagine(state, [0] * 150).continues.cumprod(axis=1).mean(axis=0)
    assert alive[10] > 0.95
    assert alive[-1] < 0.3


def test_a_state_suits_only_the_weights_that_made_it():
    agent = reverie.load(STORED[0])
    state = agent.model.observe(agent.observation_space.sample())
    np.testing.assert_equal(agent.model.decode(state), reverie.load(STORED[0]).model.decode(state))
    saved = agent_file.read(agent_file.locate(STORED[0]))
    weights = jax.tree.map(lambda leaf: leaf * 2, model_weights(saved.bundle))
    other = reverie.Model(
        saved.bundle.policy.world_model, weights, saved.bundle.preprocessor, saved.episodes
    )
    with pytest.raises(reverie.InputError, match="observe returned"):
        other.decode(state)


def test_a_grid_of_codes_that_is_read_as_an_image_comes_back_as_codes():
    space = gym.spaces.Box(0, 9, (5, 7), np.int64)
    grid = np.random.default_rng(0).choice([0, 3, 9], (5, 7))
    reading = Reading(kind="codes", codes=((0, 3, 9),), drawn=True)
    codec = ObservationCodec(space, ObservationSettings(enlarge=False), [reading])
    decoder = ObservationDecoder(codec)
    assert decoder.space == space
    np.testing.assert_equal(decoder.decode(codec.encode([grid])), grid[None])


def test_an_agent_without_a_model_has_none(tmp_path):
    assert reverie.load(pins.STORED / "0.1.0/ppo").model is None
    with pytest.raises(reverie.InputError, match="no learned model"):
        export(pins.STORED / "0.1.0/ppo", tmp_path / "model.onnx", model=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, state: model.imagine(state, []), "horizon of at least 1"),
        (lambda model, state: model.imagine(state, [0.0, 1.0]), r"\(horizon, \.\.\.\)"),
        (lambda model, state: model.imagine(state, [[np.nan]]), "Each action"),
        (lambda model, state: model.imagine(state, [[0.0]], samples=0), "samples"),
        (
            lambda model, state: model.imagine(state, [[0.0]], samples=10**9),
            "Imagine fewer|samples",
        ),
        (lambda model, state: model.imagine([1, 0, 0], [[0.0]]), "observe returned"),
        (lambda model, state: model.observe([1, 0, 0], state), "pass the action"),
        (lambda model, state: model.observe([1, 0]), "shape"),
        (lambda model, state: model.decode([1, 0]), "3 finite latents"),
        (lambda model, state: model.as_env("human"), "rgb_array"),
    ],
)
def test_a_wrong_call_is_explained(call, message):
    model = reverie.load(STORED[1]).model
    with pytest.raises(reverie.InputError, match=message):
        call(model, model.observe(np.float32([1, 0, 0])))
