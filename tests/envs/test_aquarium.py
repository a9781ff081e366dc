"""The aquarium's rules, one at a time, and its agreement with the published numbers."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test
from PIL import Image

import reverie
from reverie.agents import loading
from reverie.engines.inline import InlineEngine
from reverie.envs.factory import EnvFactory
from reverie.evaluation.video import watch
from reverie.rollouts.metrics import averaged
from reverie.rollouts.runner import RolloutRunner
from reverie.simulators import AQUARIUM
from reverie.simulators.aquarium import sharks
from reverie.simulators.aquarium.tank import Tank

pytestmark = pytest.mark.xdist_group("aquarium")  # so that it is compiled once

STILL = {"fish_acceleration": 0}


def staged(hunters, prey=(), **rules):
    """Animals at (x, y, heading)."""
    kinds = {} if rules.keys() & {"boids", "random_fish"} else {"fish": len(prey)}
    env = reverie.aquarium(**{"fish": 0, "sharks": len(hunters)} | kinds | rules)
    env.reset(seed=0)
    for animals, places in ((env.tank.sharks[0], hunters), (env.tank.fish[0], prey)):
        for at, place in enumerate(places):
            animals["x"][at], animals["y"][at], animals["heading"][at] = place
    return env


def run(env, steps=1, action=(0, 0)):
    for _ in range(steps):
        outcome = env.step(dict.fromkeys(env.agents, action))
    return outcome


def test_it_passes_both_libraries_checks():
    rules = {"sharks": 2, "random_fish": 2, "boids": 4, "life": 60, "max_steps": 150}
    parallel_api_test(reverie.aquarium(**rules, stun=True, see_stuns=True))
    parallel_api_test(reverie.aquarium(size=8, shark_births=2, meals_per_birth=0, breed_after=2))
    parallel_seed_test(lambda: reverie.aquarium(**rules))
    check_env(gym.make(AQUARIUM, render_mode="rgb_array").unwrapped)
    with pytest.raises(reverie.InputError, match=r"reverie\.aquarium"):
        gym.make(AQUARIUM, sharks=2)
    with pytest.raises(reverie.InputError, match="Did you mean sharks"):
        reverie.aquarium(shark=2)


@pytest.mark.parametrize(
    ("fish", "waits", "eaten", "left"),
    [(1, False, 1.0, 0), (2, False, 2.41, 0), (1, True, 8.85, 1.25), (2, True, 9.74, 1.15)],
)
def test_scripted_sharks_match_the_original(fish, waits, eaten, left):
    rules = {"fish": fish, "compatibility": True}
    runner = RolloutRunner(InlineEngine(), EnvFactory(AQUARIUM, rules), 200)
    found = averaged(runner.collect_episodes(sharks.scripted(waits, rules), np.arange(200)).metrics)
    assert (found["fish_eaten"], found["fish_left"]) == pytest.approx((eaten, left), abs=0.6)


def test_top_speed_turning_reversing_and_walls():
    env = staged([(5, 500, 0)], size=1000)
    run(env, 200, (0.1, 0))
    shark = env.tank.sharks[0, 0]
    assert shark["vx"] == pytest.approx(0.54)
    assert run(env, 1, (1, 1))[0]["shark_0"][0] == pytest.approx(10 / 180)
    assert run(env, 1, (-1, -1))[0]["shark_0"][0] == pytest.approx(10 / 180 - 0.01)
    for torus, x, speed in ((False, 28.999, -0.2 * 0.054), (True, 0, 0.054)):
        env = staged([(29.99, 15, 0)], torus=torus)
        run(env, 1, (1, 0))
        assert env.tank.sharks[0, 0][["x", "vx"]].item() == pytest.approx((x, speed))


def test_the_observation_holds_walls_sharks_and_fish_nearest_first():
    env = staged([(4, 24, math.pi / 2), (4, 14, 0)], [(20, 24, 1), (7, 28, -1)])
    span = math.sqrt(2) * 30 - 2
    walls, others = [3 / 14, 1, 5 / 14, 0.5], [8 / span, -0.5, 0, *[0] * 6]
    fish = [3 / span, math.atan2(4, 3) / math.pi, -1 / math.pi, 14 / span, 0, 1 / math.pi, 0, 0, 0]
    assert env.tank.look(np.array([0]))[0] == pytest.approx([0.5, 0, *walls, *others, *fish])
    across = staged([(1, 5, 0)], [(27, 5, 0)], torus=True).tank.look(np.array([0]))[0]
    assert [*across[2:6], across[15], abs(across[16])] == pytest.approx([0, 0, 0, 0, 2 / span, 1])


@pytest.mark.parametrize(
    ("reward", "paid", "together"),
    [
        ("eater", [10, 0, 0], 0),
        ("everyone", [10, 10, 10], 0),
        ("zone", [5, 5, 0], 1),
        ("graded-zone", [7.5, 2.5, 0], 1),
    ],
)
def test_a_kill_is_paid_by_the_reward_variant(reward, paid, together):
    hunters = [(9, 10, 0), (10, 14, 0), (25, 25, 0)]
    env = staged(hunters, [(10, 10, 0)], reward=reward, kill_zone=6, shark_view=3, **STILL)
    assert list(run(env)[1].values()) == pytest.approx(paid)
    assert env.tank.worlds[0][["cooperative", "fully_cooperative"]].item() == (together, 0)


@pytest.mark.parametrize("compatibility", [False, True])
def test_the_four_defects_follow_the_switch(compatibility):
    rules, corners = {"compatibility": compatibility}, [(2, 2, 0), (2, 6, 0)]
    env = staged(corners, [(20, 20, 0)], breed_after=10, fish_limit=2, **rules, **STILL)
    run(env, 7)
    assert env.tank.worlds["fish"][0] == 1 + compatibility  # it ages once for each shark
    run(env, 60)
    assert env.tank.worlds["fish"][0] == 2 + compatibility

    env = staged(corners, [(20, 20, 0)], breed_after=0, fish_limit=0, **rules)
    run(env, 10)
    assert (env.tank.fish["x"][0, 0] < 20.1) == compatibility  # refused, it freezes

    env = staged([(8.5, 10, 0), (11.6, 10, 0)], [(10, 10, 0)], **rules, **STILL)
    assert list(run(env)[1].values()) == [10, 10 * compatibility]

    env = staged([(15, 12, 0)], [(15, 15, 0), (20, 15, 0)], boids=2, **rules)
    run(env)
    assert (env.tank.fish["heading"][0, 0] > 1) != compatibility  # it flees


def test_a_fish_between_two_sharks_steps_aside():
    for sidestep in (False, True):
        env = staged(
            [(11, 15, 0), (19, 15, 0)], [(15, 15, 0.1)], fish_flee=2, fish_sidestep=sidestep
        )
        run(env)
        assert (abs(env.tank.fish["heading"][0, 0]) > 1) == sidestep


def test_ramming_stuns_across_the_seam_and_can_be_seen():
    rules = {"stun": True, "see_stuns": True, "torus": True, "stun_steps": 3}
    env = staged([(0.5, 5, 3.1), (29, 4.99, math.pi / 2)], **rules)
    seen = run(env)[0]
    assert (seen["shark_0"][2], seen["shark_1"][2], seen["shark_0"][10]) == (0, 1, 1)
    env.tank.sharks["y"][0, 0] = 20
    assert run(env, 3, (1, 1))[0]["shark_1"][[0, 2]] == pytest.approx([0.5, 0])
    assert run(env, 1, (1, 1))[0]["shark_1"][0] > 0.55
    assert env.tank.metrics(0)["stuns"] == 1


def test_sharks_starve_and_breed():
    prey = [(5, 5, 0)]
    env = staged([(5, 6, 0), (20, 20, 0)], prey, life=5, life_per_meal=3, **STILL)
    assert run(env, 6)[2] == {"shark_0": False, "shark_1": True}
    _, _, dead, cut, infos = run(env, 3)
    assert (dead, cut, env.agents) == ({"shark_0": True}, {"shark_0": False}, [])
    assert infos["shark_0"]["sharks_starved"] == 2
    env = staged([(5, 6, 0), (20, 20, 0)], prey, life=5, end_on_starvation=True, **STILL)
    assert all(run(env, 6)[2].values())

    env = staged([(5, 6, 0)], prey, shark_births=1, meals_per_birth=0, **STILL)
    assert list(run(env, 2, (0, 0, -1))[0]) == ["shark_0"]
    assert list(run(env, 1, (0, 0, 1))[0]) == env.agents == ["shark_0", "shark_1"]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.fixed_dictionaries(
        {name: st.booleans() for name in ("torus", "collisions", "compatibility", "stun")}
        | {name: st.integers(0, 4) for name in ("fish", "boids", "random_fish", "shark_births")}
        | {f"{name}_slots": st.integers(0, 4) for name in ("fish", "shark", "wall")}
        | {"sharks": st.integers(1, 4), "size": st.floats(6, 40), "fish_view": st.floats(2.5, 50)}
    )
)
def test_any_world_stays_in_its_spaces_and_pays_10_a_fish(rules):
    tank = Tank(rules | {"breed_after": 3, "meals_per_birth": 0, "reward": "graded-zone"}, 60)
    slots, random, paid = tank.start([0, 1], [0, 1]).slots, np.random.default_rng(0), 0
    while len(slots):
        step = tank.step(slots, random.uniform(-1, 1, (len(slots), *tank.action_space.shape)), 2)
        assert all(map(tank.observation_space.contains, step.observations))
        assert step.rewards.min() > -1e-9
        slots, paid = step.survivors(slots), paid + step.rewards.sum()
    assert paid == pytest.approx(10 * tank.worlds["eaten"].sum())


def test_eval_gives_cooperation_beside_its_baselines_and_equals_the_users_loop(inline):
    rules = {"sharks": 2, "torus": True, "reward": "zone", "kill_zone": 4, "max_steps": 200}
    changes = {"env.kwargs": rules | {"fish_slots": 5}}
    result = reverie.evaluate("zoo:greedy-shark", episodes=2, settings=changes)
    assert result.metrics["chance_cooperation_rate"] == pytest.approx(math.pi * 16 / 900, rel=0.02)
    assert result.metrics["fish_eaten"] == result.mean / 10 > 0
    assert result.metrics["cooperation_rate"] == result.metrics["greedy_cooperation_rate"]

    agent, env = (
        reverie.load("zoo:greedy-shark", settings=changes),
        reverie.aquarium(**changes["env.kwargs"]),
    )
    (seen, _), total = env.reset(seed=result.seed), 0
    while env.agents:
        seen, rewards, *_ = env.step(agent.act(seen))
        total += sum(rewards.values())
    assert total == result.returns[0]


def test_the_shipped_sharks_spare_the_stock_and_hunt_together():
    def metrics(name):
        saved = loading.open_agent(name)
        runner = RolloutRunner(InlineEngine(), saved.env.scoring(), 32)
        return averaged(runner.collect_episodes(saved.bundle, np.arange(32)).metrics)

    sustain, coop = metrics("zoo:aquarium-sustain"), metrics("zoo:aquarium-coop")
    assert sustain["fish_eaten"] > 15
    assert sustain["sustained"] > 0.9
    assert coop["cooperation_rate"] > 0.85


def test_watch_draws_every_shark(tmp_path):
    changes = {"env.kwargs": {"sharks": 2, "max_steps": 12}}
    film = watch.watch("zoo:waiting-shark", 0, None, changes, tmp_path / "a.gif", False, False)
    frame = np.asarray(Image.open(film.path).convert("RGB")).astype(int)
    for colour in ((213, 222, 232), (240, 154, 160), (255, 179, 71)):
        assert (np.abs(frame[40:] - colour).max(axis=-1) < 16).sum() > 100
