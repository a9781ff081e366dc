"""Exported graphs, run in onnxruntime beside `act`."""

import gymnasium as gym
import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import HERE, cli
from team_toys import Crew

import reverie
from reverie.agents import agent_file
from reverie.agents.policy import PolicyBundle
from reverie.envs.probe.game_rules import Rules
from reverie.envs.settings import EnvSettings
from reverie.export.writing import export
from reverie.methods.evolution.config import NetworkSettings
from reverie.methods.evolution.genome import GenomeLayout
from reverie.methods.ppo.config import PPOConfig
from reverie.methods.ppo.learner import PPOLearner
from reverie.methods.world_models import build
from reverie.spaces.agent_spaces import AgentSpaces
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.parts import parts_of
from reverie.spaces.preprocessor import Preprocessor
from reverie.training import request

NESTED = spaces.Dict(
    eye=spaces.Box(-1, 1, (3, 20, 30), np.float64),
    ear=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiDiscrete([2, 3])]),
    touch=spaces.MultiBinary(2),
)
ACTIONS = {
    "lopsided": spaces.Box(np.array([[2, -0.1]]), np.array([[7, 0.1]]), dtype=np.float64),
    "whole": spaces.Box(-3, 9, (2,), np.int32),
    "choices": spaces.MultiDiscrete([2, 3], start=[4, -1]),
    "switches": spaces.MultiBinary(3),
}
STORED = ["dream", "es", "dip", "pbt"]
GAMES = {"carracing": "reverie/CarRacing-v0", "doom-dream": "reverie/DoomTakeCover-v0"}
ZOO = ["carracing", "doom-dream", "aquarium-sustain", "waiting-shark"]


def evolved(actions):
    look = ObservationSettings(size=8, grey=True, crop=(0.1, 0, 1, 0.9), masks=[(0, 0, 0.2, 0.5)])
    preprocessor = Preprocessor(NESTED, actions, look, 2)
    layout = GenomeLayout.design(
        NetworkSettings(hidden=6, memory=3, patches=4, channels=2), preprocessor
    )
    return layout.agent(np.random.default_rng(0).normal(0, 0.5, layout.size), {}, preprocessor)


def learned(preprocessor, **policy):
    config = PPOConfig(method="ppo", policy={"hidden": 8, "patches": 4, "channels": 2} | policy)
    learner, random = (
        PPOLearner(config, preprocessor, Rules(), 100),
        np.random.default_rng(0),
    )
    parameters = learner.agent(learner.init(random)).parameters
    perturbed = jax.tree.map(
        lambda leaf: leaf + np.float32(random.random(leaf.shape) / 4), parameters
    )
    return PolicyBundle(learner.policy, perturbed, preprocessor)


def papers():
    config = request.resolve("carracing-paper", None, {"vision.channels": [2, 2, 2, 2]})[0]
    preprocessor = Preprocessor(
        spaces.Box(0, 255, (96, 96, 3), np.uint8), spaces.Box(-1, 1, (3,)), config.observation, 1
    )
    policy = build.design(config, preprocessor)
    parameters = build.first_parameters(
        config, policy, build.first_model(config, policy, preprocessor)
    )
    parameters["controller"] += np.random.default_rng(0).normal(
        0, 0.3, parameters["controller"].shape
    )
    return PolicyBundle(policy, parameters, preprocessor)


def crew():
    env, names = Crew(), Crew.possible_agents
    team = AgentSpaces(names, [*map(env.observation_space, names)], [*map(env.action_space, names)])
    return Preprocessor(team.observation_space, team.action_space, ObservationSettings(), 1, team)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """By name: the agent, and a session of its graph."""
    home, small = tmp_path_factory.mktemp("export"), ObservationSettings(size=8)
    bundles = {name: evolved(actions) for name, actions in ACTIONS.items()}
    bundles["sighted"] = learned(
        Preprocessor(NESTED, spaces.Discrete(4), small, 1), layer_norm=True
    )
    bundles["convolutions"] = papers()
    bundles["crew"] = learned(crew())
    agents = {name: str(home / name) for name in bundles}
    for name, bundle in bundles.items():
        (home / name).write_bytes(
            agent_file.pack(agent_file.SavedAgent(bundle, EnvSettings(), 0, ""))
        )
    agents |= {name: f"zoo:{name}" for name in [*ZOO, "aquarium-coop"]}
    agents |= {name: str(HERE / "stored/0.1.0" / name) for name in STORED}

    def opened(name):
        path = export(agents[name], home / f"{name}.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        return reverie.load(agents[name], deterministic=True), session

    return opened


def fed(observation, space, name="observation"):
    feed = {}
    for path, part in parts_of(space):
        value = observation
        for key in path:
            value = value[key]
        feed[".".join([name, *map(str, path)])] = np.asarray(value, part.dtype)
    return feed


def blank_states(session):
    ports = [port for port in session.get_inputs() if port.name.startswith("state")]
    return {port.name: np.zeros(port.shape, np.float32) for port in ports}


def agree(action, wanted, space):
    assert action.dtype == space.dtype
    assert space.contains(action)
    np.testing.assert_allclose(action, wanted, atol=1e-4)


@pytest.mark.parametrize("name", [*ZOO, *STORED, *ACTIONS, "sighted", "convolutions"])
def test_the_graph_acts_as_the_agent_does_for_200_steps(exported, name):
    agent, session = exported(name)
    space, feed, actions = agent.observation_space, blank_states(session), []
    space.seed(0)
    game = gym.make(GAMES[name]) if name in GAMES else None
    observation = game.reset(seed=0)[0] if game else space.sample()
    for _ in range(200):
        feed |= fed(observation, space)
        action, feed["state"] = session.run(["action", "next_state"], feed)
        agree(action, agent.act(observation), agent.action_space)
        observation = game.step(action[()])[0] if game else space.sample()
        actions.append(action.tobytes())
    if game:
        game.close()
    assert len(set(actions)) > 1


@pytest.mark.parametrize("name", ["crew", "aquarium-coop"])
def test_separate_networks_have_inputs_and_outputs_by_their_agents_names(exported, name):
    agent, session = exported(name)
    env = Crew() if name == "crew" else reverie.aquarium(sharks=2, fish_slots=5)
    feed, ports = blank_states(session), [port.name for port in session.get_outputs()]
    for step in range(200):
        seen = {}
        for at, one in enumerate(env.possible_agents):
            space = env.observation_space(one)
            space.seed(9 * step + at)
            seen[one] = space.sample()
            feed |= fed(seen[one], space, f"observation.{one}")
        results = dict(zip(ports, session.run(ports, feed), strict=True))
        for one, wanted in agent.act(seen).items():
            agree(results[f"action.{one}"], wanted, env.action_space(one))
            feed[f"state.{one}"] = results[f"next_state.{one}"]


def test_a_planner_says_why_it_cannot_be_exported(tmp_path):
    done = cli("export", "zoo:arm-famle", "--out", "arm.onnx", cwd=tmp_path)
    assert done.returncode == 2
    assert "not a network" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_graph_pools_ataris_frames_as_the_loaded_agent_does(tmp_path):
    screen = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    preprocessor = Preprocessor(screen, spaces.Box(-1, 1, (2,)), ObservationSettings(size=8), 1)
    layout, random = (
        GenomeLayout.design(NetworkSettings(patches=4, channels=2), preprocessor),
        np.random.default_rng(0),
    )
    bundle = layout.agent(random.normal(0, 0.2, layout.size), {}, preprocessor)
    env, path = EnvSettings(id="ALE/Pong-v5", kwargs={"frameskip": 1}), tmp_path / "agent"
    path.write_bytes(agent_file.pack(agent_file.SavedAgent(bundle, env, 1, "es")))
    session = onnxruntime.InferenceSession(export(path, tmp_path / "agent.onnx"))
    agent, state = reverie.load(path), np.zeros(session.get_inputs()[-1].shape, np.float32)
    for frame in random.integers(256, size=(3, *screen.shape), dtype=np.uint8):
        action, state = session.run(None, {"observation": frame, "state": state})
        np.testing.assert_allclose(action, agent.act(frame), atol=1e-4)
