"""No method, command or graph takes an action that the environment rules out."""

import numpy as np
import onnxruntime
import pytest
from game_toys import Lanes
from gymnasium import spaces
from helpers import TASKS
from tiny import PLAYING, tiny

import reverie
from reverie.agents import loading
from reverie.core import registry
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.evaluation.episode_stepper import EpisodeStepper
from reverie.export import agent_graph
from reverie.nets.distributions import ActionDistribution, choose
from reverie.spaces.actions import ActionCodec, ActionLayout
from reverie.spaces.masks import MaskCodec
from reverie.training import check

pytestmark = pytest.mark.usefixtures("inline")

LANES = f"{TASKS}/game_toys.py:Lanes"
OTHERS = [
    name
    for name, entry in registry.METHODS.items()
    if entry.choices and not entry.teams and name in PLAYING
]


def train(folder, method, source, **changes):
    settings = tiny(method) | {"env.kwargs.source": source}
    return reverie.train(method, env=LANES, out=folder, settings=settings | changes)


@pytest.mark.parametrize(
    ("source", "repeat"), [("info", 1), ("observation", 3), ("method", 3), ("late", 1)]
)
def test_ppo_learns_under_a_mask_and_every_way_of_acting_obeys_it(source, repeat, tmp_path):
    run = train(tmp_path, "ppo", source, action_repeat=repeat)
    scored = reverie.evaluate(run, env=LANES, episodes=8, seed=2_000_000)
    assert scored.mean >= (4 if repeat == 1 else 3)  # random play earns 2
    assert run.metrics[0]["entropy"] < np.log(2) + (0.3 if source == "late" else 1e-6)

    saved, agent, env = loading.open_agent(run), reverie.load(run), Lanes(source)
    graph = onnxruntime.InferenceSession(agent_graph.build(saved.bundle, False).SerializeToString())
    factory = EnvFactory(LANES, {"source": source})
    stepper = EpisodeStepper(saved, factory, open_vec_env(factory))
    for seed, wanted in enumerate(scored.returns, scored.seed):
        (seen, _), total = env.reset(seed=seed), 0
        state = np.zeros(graph.get_inputs()[-1].shape, np.float32)
        agent.reset()
        stepper.begin(seed)
        for _ in range(4):
            if source == "observation":
                action, given = agent.act(seen), {f"observation.{key}": seen[key] for key in seen}
            else:
                action, given = (
                    agent.act(seen, env.open),
                    {"observation": seen, "mask": env.open > 0},
                )
            exported, state = graph.run(None, given | {"state": state})
            assert action == exported == stepper.step().action
            seen, reward, *_ = env.step(action)
            total += reward
        assert total == wanted


@pytest.mark.parametrize("method", OTHERS)
def test_every_other_method_obeys_it(method, tmp_path):
    """The environment raises if one does not."""
    changes = {"iterations": 3} if method == "dreamer" else {}
    run = train(tmp_path, method, "info", **changes)
    agent = reverie.load(run)
    assert [agent.act([1], mask=mask) for mask in np.eye(6)] == [*range(10, 16)]


def test_a_forbidden_action_has_no_chance_and_adds_no_entropy():
    layout, mask = ActionLayout("choice", 3, (3,)), np.array([[True, False, True]])
    distribution = ActionDistribution(layout, np.float32([[1, 50, 1]]), np.zeros(3)).under(mask)
    found = distribution.log_prob_and_entropy(np.float32([[0, 0, 1]]))
    assert np.ravel(found) == pytest.approx([-np.log(2), np.log(2)])
    wide, allowed = ActionLayout("choice", 4, (4,)), np.array([[1, 1, 0, 0]] * 2, bool)
    binned = choose(wide, np.float32([[9], [-9]]), (0, 1, 2), allowed)
    assert binned.argmax(axis=1).tolist() == [1, 0]


def test_masks_are_read_whole_or_in_parts():
    parts = {"gear": spaces.MultiDiscrete([2, 3]), "horn": spaces.MultiBinary(1)}
    codec = MaskCodec(ActionCodec(spaces.Dict(parts | {"push": spaces.Box(-1, 1, (1,))})))
    wanted = [0, 1, 1, 1, 1, 0, 1]  # where no choice is allowed, any is
    assert codec.encode([0, 1, 0, 0, 0, 0]).tolist() == wanted
    assert codec.encode({"horn": [0], "gear": ([0, 1], np.zeros(3))}).tolist() == wanted
    for bad in ([0, -np.inf, 0, 0, 0, 0], [1, 2, 0, 0, 0, 0], [1], "all", {"gear": 1}):
        with pytest.raises(reverie.InputError, match="must have 6 entries"):
            codec.encode(bad)


def test_a_mask_is_announced_and_a_wrong_or_missing_one_is_named(tmp_path, caplog):
    assert "has an action mask" in check.check(LANES, {"env.kwargs.source": "method"})
    with pytest.raises(reverie.InputError, match="must have 6 entries"):
        train(tmp_path, "ppo", "short")
    assert not list(tmp_path.iterdir())
    reverie.load(train(tmp_path, "ppo", "info", iterations=1)).act([0])
    assert "Pass it to act" in caplog.text
