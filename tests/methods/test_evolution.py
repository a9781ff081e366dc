"""`es`, `dip` and `ga`."""

import functools

import gymnasium as gym
import jax
import numpy as np
import pytest
import toys
from helpers import HOMING, TOYS, cli, outcome, table

import reverie
from reverie.agents.policy import compiled_step
from reverie.methods.evolution.config import NetworkSettings
from reverie.methods.evolution.genome import GenomeLayout
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import files, versions

pytestmark = pytest.mark.usefixtures("inline")

SMALL = {"env.max_steps": 10, "evolution.population": 8, "evolution.elite_episodes": 4}
SMALL |= {"network.hidden": 4, "network.memory": 2, "evolution.step_size": 0.1}


def mean_return(run, env, steps=10, episodes=20):
    agent, total = reverie.load(run), 0
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        agent.reset(seed)
        for _ in range(steps):
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total += reward
            if terminated or truncated:
                break
    return total / episodes


def state_of(run):
    return files.unpack(
        versions.STATE, run.path / f"checkpoints/{run.iteration:06d}/state.safetensors"
    )


def test_the_untouched_preset_balances_the_pole(tmp_path):
    run = reverie.train(
        "es", out=tmp_path, env="CartPole-v1", settings={"target": 500, "eval.every": 3}
    )
    assert mean_return(run, gym.make("CartPole-v1"), 500, episodes=5) == 500


def test_a_recurrent_network_remembers_a_cue_scaled_by_1000_beside_a_constant(tmp_path):
    settings = {"network.memory": 4, "search.episodes": 8, "env.max_steps": 5, "target": 1}
    run = reverie.train("es", out=tmp_path, settings=settings, env=f"{TOYS}:Recall")
    assert mean_return(run, toys.Recall()) == 1
    elsewhere = cli("eval", run.path, "--env", f"{TOYS}:Recall", "--episodes=20", "--workers=1")
    assert "1.0 ± 0.0 over 20" in elsewhere.stdout
    assert "this is one episode, repeated" in elsewhere.stdout


@pytest.mark.parametrize("preset", ["es", "dip"])
def test_it_learns_from_an_image_and_a_choice_in_a_dict(preset, tmp_path):
    settings = {"env.max_steps": 6, "observation.size": 16, "target": 12, "eval.every": 3}
    run = reverie.train(preset, out=tmp_path, settings=settings, env=f"{TOYS}:Mixed", iterations=45)
    assert mean_return(run, toys.Mixed()) > 19  # of 20


def test_the_tables_hold_raw_scores_and_agree_with_each_other(tmp_path):
    run = reverie.train(HOMING, out=tmp_path, settings={"search.aggregate": "worst"}, iterations=20)
    candidates, generations, tests = (
        table(run, name) for name in ("candidates", "generations", "tests")
    )
    scores = np.array([float(row["score"]) for row in candidates]).reshape(20, 7)
    assert scores.min() < -10 < scores.max() < 0  # the environment's units, and not ranks
    assert [float(row["max"]) for row in generations] == scores.max(axis=1).tolist()
    assert [row["score"] for row in run.metrics] == pytest.approx(scores.mean(axis=1))
    assert [row["iteration"] for row in tests] == ["5", "10", "15", "20"]
    assert max(float(row["mean"]) for row in tests) == run.score > float(tests[0]["mean"])
    last = tests[-1]
    assert float(last["improvement"]) == float(last["mean"]) - float(last["best_before"])


def test_only_mirrored_pairs_share_their_episodes_and_the_worst_one_counts(tmp_path):
    """`Counter` earns 1 a step, and its seed alone decides how long it lasts."""

    def scores(aggregate):
        settings = {"search.shared_episodes": False, "search.aggregate": aggregate}
        run = reverie.train(
            HOMING, out=tmp_path / aggregate, settings=settings, env=f"{TOYS}:Counter", iterations=1
        )
        return np.array([float(row["score"]) for row in table(run, "candidates")])

    mean, worst = scores("mean"), scores("worst")
    assert mean[:3].tolist() == mean[3:6].tolist() != [mean[0]] * 3
    assert (worst <= mean).all()
    assert (worst < mean).any()


def test_every_weight_in_a_genome_affects_the_action_alone_or_in_a_population():
    spaces = toys.Mixed.observation_space, gym.spaces.Box(-1, 1, (2,))
    preprocessor = Preprocessor(*spaces, ObservationSettings(size=8), 1)
    network = NetworkSettings(patches=(2, 2), channels=(2, 2), hidden=(3,), memory=2)
    layout, random = GenomeLayout.design(network, preprocessor), np.random.default_rng(0)
    genome = layout.draw(random, ())
    genomes = np.vstack([genome, genome + 0.5 * np.eye(layout.size)])
    bundle, slots = layout.agent(genome, {}, preprocessor), len(genomes)
    images, vectors = random.integers(256, size=(5, 1, 8, 8, 1)), random.random((5, 1, 2))

    def actions(parameters, slots):
        carry, found = bundle.policy.initial_carry(np.arange(slots)), []
        for image, vector in zip(images.astype(np.uint8), vectors, strict=True):
            seen = jax.tree.map(
                lambda row: row.repeat(slots, 0), {"image": image, "vector": vector}
            )
            action, carry, _ = compiled_step(bundle.policy, parameters, carry, seen)
            found.append(action)
        return np.hstack(found)

    together = actions(bundle.parameters | layout.weights(genomes), slots)
    np.testing.assert_allclose(together[:1], actions(bundle.parameters, 1), atol=1e-5)
    assert (together[1:] != together[0]).any(axis=1).all()


@pytest.fixture(scope="module")
def protected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dip")
    return reverie.train("dip", env=f"{TOYS}:Slider", out=folder, iterations=20, settings=SMALL)


@pytest.mark.xdist_group("dip")
def test_dip_learns_and_resumes_exactly_without_workers(protected, tmp_path):
    assert mean_return(protected, toys.Slider()) > -2  # standing still: -8
    for iterations in (7, 20):
        arguments = {"iterations": iterations, "settings": SMALL}
        reverie.train("dip", env=f"{TOYS}:Slider", out=tmp_path, **arguments)
    assert outcome(tmp_path) == outcome(protected.path)


@pytest.mark.xdist_group("dip")
def test_age_resets_with_vision_or_memory_and_protects_the_young(protected):
    rows = {(int(row["iteration"]), row["id"]): row for row in table(protected, "candidates")}
    births = table(protected, "lineage")
    assert {birth["mutated"] for birth in births} == {"vision", "memory", "controller"}
    for birth in births:
        child, parent = (rows[int(birth["iteration"]), birth[key]] for key in ("id", "parent"))
        assert child["age"] == (parent["age"] if birth["mutated"] == "controller" else "1")
    assert any(
        (young["survived"], old["survived"]) == ("1", "0")
        and float(young["score"]) < float(old["score"])
        and int(young["age"]) < int(old["age"])
        for young in rows.values()
        for old in rows.values()
        if old["iteration"] == young["iteration"]
    )


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize("crossover", [(1, 1), (1, 3)])
def test_the_lineage_rebuilds_the_elite_from_its_first_ancestors(crossover, tmp_path):
    settings = SMALL | {"evolution.crossover": crossover, "evolution.phase": 4}
    founders, run = (
        reverie.train(
            "dip", out=tmp_path / str(n), settings=settings, env=f"{TOYS}:Slider", iterations=n
        )
        for n in (0, 12)
    )
    births = {int(birth["id"]): birth for birth in table(run, "lineage")}
    for birth in births.values():
        assert len(birth["parent"].split("+")) == crossover[int(birth["iteration"]) > 4]
    modules = {"vision": slice(0, 8), "memory": slice(8, 72), "controller": slice(72, 79)}

    @functools.cache
    def genome(name):
        if name not in births:
            return state_of(founders)["genomes"][name]
        birth = births[name]
        weights = np.mean([genome(int(parent)) for parent in birth["parent"].split("+")], axis=0)
        part, random = weights[modules[birth["mutated"]]], np.random.default_rng(int(birth["seed"]))
        part += np.float32(0.1) * random.standard_normal(len(part), np.float32)
        return weights

    elite = run.metrics[-1]["elite_id"]
    assert elite in births
    np.testing.assert_array_equal(genome(elite), state_of(run)["genomes"][0])


def test_without_protection_the_highest_scores_survive(tmp_path):
    settings = SMALL | {"evolution.mutate": "all", "evolution.mutable": ["vision", "controller"]}
    run = reverie.train("ga", out=tmp_path, settings=settings, env=f"{TOYS}:Slider", iterations=5)
    assert {birth["mutated"] for birth in table(run, "lineage")} == {"vision+controller"}
    last = [row for row in table(run, "candidates") if row["iteration"] == "5"]
    assert {row["age"] for row in last} == {"5"}
    ranked = sorted(last, key=lambda row: -float(row["score"]))
    assert [row["survived"] for row in ranked[:7]] == ["1"] * 7  # the eighth may yield to the elite


def test_a_length_cap_cuts_episodes_at_a_multiple_of_the_last_mean(tmp_path):
    settings = {"search.length_cap": 1.01, "search.population": 8, "search.episodes": 1}
    reverie.train("es", out=tmp_path, env="CartPole-v1", iterations=2, settings=settings)
    usual = float(table(tmp_path, "generations")[0]["mean_steps"])
    steps = [int(row["steps"]) for row in table(tmp_path, "candidates")]
    assert max(steps[8:]) == np.ceil(1.01 * usual) < max(steps[:8])


def test_random_ages_ignore_descent_and_binary_latents_give_few_actions(tmp_path):
    settings = SMALL | {"evolution.random_age": 50, "network.binary_latents": True}
    settings |= {"network.hidden": 2, "network.memory": 0}
    run = reverie.train("dip", out=tmp_path, env=f"{TOYS}:Slider", iterations=2, settings=settings)
    assert 20 < max(int(row["age"]) for row in table(tmp_path, "candidates")) <= 51
    agent = reverie.load(run)
    assert 1 < len({agent.act([place]).item() for place in np.linspace(-3, 3, 50)}) <= 3
