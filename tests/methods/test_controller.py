"""The search for the World Models controller."""

import numpy as np
import pytest
from helpers import RECALL, TOYS

import reverie
from reverie.methods.world_models import controller
from reverie.methods.world_models.config import ControllerSettings


def begun(round_=0, **changes):
    """A search that starts from the imitation of a known controller."""
    random = np.random.default_rng(0)
    features = random.normal(size=(5000, 4)) @ random.normal(size=(4, 4)) + 3
    inputs, truth = np.column_stack([features, np.ones(5000)]), random.normal(size=(2, 5))
    x = np.column_stack([inputs, inputs @ truth.T])
    settings = ControllerSettings(
        **{"whitening_floor": 1e-9, "population": 32, "episodes": 2} | changes
    )
    evolver = controller.ControllerEvolver(settings, 4, 10)
    evolution = evolver.begin(x.T @ x, None, round_)
    return evolver, evolution, inputs, truth


@pytest.mark.parametrize("scales", [(1,), (1, 8)])
def test_imitation_recovers_a_controller_on_mixed_up_features(scales):
    evolver, evolution, inputs, truth = begun(output_scales=scales)
    found = evolver.weights(evolution, evolution["search"]["mean"])["controller"]
    np.testing.assert_allclose(found, truth, atol=1e-3)
    whitened = inputs @ evolution["whitening"].T
    np.testing.assert_allclose(whitened.T @ whitened / 5000, np.eye(5), atol=1e-4)


@pytest.mark.parametrize(("scales", "round_"), [([1, 8], 0), ([1, 8], 1), ([[3], [1, 8], [5]], 1)])
def test_each_output_is_searched_at_its_own_scale(scales, round_):
    evolver, evolution, inputs, truth = begun(round_, output_scales=scales, population=400)
    candidates, _ = evolver.ask(evolution, 0, 1, np.random.default_rng(1))
    changes = (evolver.weights(evolution, candidates)["controller"] - truth) @ inputs.T
    assert changes.std(axis=(0, 2)) == pytest.approx(0.1 * 5**0.5 * np.array([1, 8]), rel=0.05)


def test_neither_the_luck_of_a_group_nor_the_size_of_a_crash_moves_the_search():
    changes = {"strategy": "open-es", "rank_shaping": False, "score_clip": [0, 9]}
    evolver, evolution, *_ = begun(**changes)
    random = np.random.default_rng(1)
    candidates, episodes = evolver.ask(evolution, 0, 4, random)
    group, skill = evolver.groups_of(32, 4), random.normal(size=(2, 32))
    assert len(np.unique(episodes)) == 8
    assert group[:16].tolist() == group[16:].tolist()

    def told(luck, crash):
        returns = skill + np.array(luck)[group] + crash * (np.arange(32) == 5)
        return evolver.tell(evolution, candidates, episodes, returns, 1)[0]

    plain, lucky = told([0, 0, 0, 0], -20), told([500, 90, -300, 0], -50)
    np.testing.assert_allclose(lucky["search"]["gradient"], plain["search"]["gradient"])
    assert set(lucky["hard_seeds"][:2]) == set(episodes[:, 2])


@pytest.mark.usefixtures("inline")
def test_it_learns_in_groups(tmp_path):
    settings = {"target": 1, "controller.group_size": 4, "controller.mirrored": True}
    run = reverie.train(RECALL, out=tmp_path, iterations=200, settings=settings)
    assert run.iteration < 200
    assert reverie.evaluate(run, env=f"{TOYS}:Recall", episodes=50, workers=1).mean == 1
