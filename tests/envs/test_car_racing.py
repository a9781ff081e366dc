"""The fast CarRacing beside the installed Gymnasium's."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import InvalidAction
from gymnasium.utils.env_checker import check_env, data_equivalence

import reverie  # noqa: F401 (registers the environment)
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.vec_env_cache import vec_env_for
from reverie.simulators.car_racing import track
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.observations import ObservationCodec

FAST = "reverie/CarRacing-v0"


def pair(seed, drawn=True, **kwargs):
    real, fast = gym.make("CarRacing-v3", **kwargs), gym.make(FAST, **kwargs)
    if not drawn:  # drawing is 99% of the real one's time
        real.unwrapped._render = lambda mode: np.zeros((96, 96, 3), np.uint8)
    real.reset(seed=seed)
    fast.reset(seed=seed)
    return real, fast


def pilot(real, speed=45, swerve_at=None):
    """Follow the real track's centre line, or leave the road around the tile `swerve_at`."""
    hull, tiles = real.unwrapped.car.hull, np.array(real.unwrapped.track)
    position, velocity = np.array(hull.position), np.hypot(*hull.linearVelocity)
    ahead = (np.linalg.norm(tiles[:, 2:] - position, axis=1).argmin() + 3) % len(tiles)
    _, heading, *goal = tiles[ahead]
    if swerve_at is not None and abs(ahead - swerve_at) < 7:
        goal += 11 * np.array([np.cos(heading), np.sin(heading)])
    offset = np.array([np.cos(hull.angle), np.sin(hull.angle)]) @ (goal - position)
    steer = np.clip(0.06 * offset, -1, 1)
    return np.array([steer, 0.3 * (velocity < speed), 0.2 * (velocity > speed + 5)], np.float32)


def gap(real, fast):
    car, hull = fast.unwrapped.race.cars[0], real.unwrapped.car.hull
    return np.hypot(car["x"] - hull.position[0], car["y"] - hull.position[1])


def test_tracks_kerbs_and_starts_match_over_many_seeds():
    real, fast = gym.make("CarRacing-v3").unwrapped, gym.make(FAST).unwrapped
    real._render = lambda mode: None
    for seed in [*range(150), 1_000_000, 2**40]:
        real.reset(seed=seed)
        tiles = track.generate(np.random.default_rng(seed))
        ours = np.column_stack([tiles["heading"], tiles["x"], tiles["y"]])
        np.testing.assert_allclose(ours, np.array(real.track)[:, 1:], atol=1e-6)
        is_kerb = np.array([isinstance(colour, tuple) for _, colour in real.road_poly])
        fast.reset(seed=seed)
        assert fast.race.cars[0]["angle"] == pytest.approx(real.car.hull.angle, abs=5e-4)
        assert fast.race.cars[0]["visited"] == real.tile_visited_count
        kerbed = np.flatnonzero(is_kerb) - np.arange(is_kerb.sum()) - 1
        np.testing.assert_array_equal(np.flatnonzero(tiles["kerb"]), kerbed)


def test_unseeded_resets_go_on_to_the_same_tracks():
    real, fast = pair(5, drawn=False, domain_randomize=True)
    for options in (None, {"randomize": False}, None):
        real.reset(options=options)
        fast.reset(options=options)
        assert fast.unwrapped.race.tracks[0, 9]["x"] == pytest.approx(real.unwrapped.track[9][2])


# The last two tracks start in a bend, and on them the pilot would spin at the higher speed.
@pytest.mark.parametrize(("seed", "speed"), [(0, 60), (1, 60), (2, 60), (6, 45), (73, 45)])
def test_open_loop_driving_follows_box2d_and_pays_the_same(seed, speed):
    real, fast = pair(seed, drawn=False)
    totals, differing = np.zeros(2), 0
    for _ in range(300):
        action = pilot(real, speed)
        rewards = real.step(action)[1], fast.step(action)[1]
        totals += rewards
        differing += abs(rewards[0] - rewards[1]) > 1e-9
        assert gap(real, fast) < 1  # the road is 13 wide, and the car travels over 300
    assert totals[0] > 200
    assert totals[1] == pytest.approx(totals[0], abs=4)
    assert differing <= 20  # a tile may be touched one step sooner or later


@pytest.mark.parametrize("continuous", [True, False])
def test_random_actions_follow_box2d_through_skids_and_grass(continuous):
    gaps = []
    for seed in range(6):
        real, fast = pair(seed, drawn=False, continuous=continuous)
        assert fast.action_space == real.action_space
        assert fast.observation_space == real.observation_space
        real.action_space.seed(seed)
        for step in range(180):
            if step % 10 == 0:
                action = real.action_space.sample()
                action = action * np.float32([1, 1, step % 40 == 30]) if continuous else action
            real.step(action)
            fast.step(action)
        gaps.append(gap(real, fast))
    assert max(gaps) < 1


def finish(real, fast, choose):
    """Play both to the end, each time starting the fast car's step from the real one's pose."""
    totals = np.zeros(2)
    while True:
        car, hull = fast.unwrapped.race.cars[0], real.unwrapped.car.hull
        (car["x"], car["y"]), car["angle"] = hull.position, hull.angle
        action = choose()
        theirs, ours = real.step(action)[1:], fast.step(action)[1:]
        totals += theirs[0], ours[0]
        assert ours[1:] == theirs[1:]
        if theirs[1] or theirs[2]:
            assert totals[1] == pytest.approx(totals[0])
            return ours


def test_a_full_lap_ends_and_pays_the_same():
    real, fast = pair(1, drawn=False, max_episode_steps=1500)
    assert finish(real, fast, lambda: pilot(real))[1:] == (True, False, {"lap_finished": True})


def test_a_lap_that_skips_tiles_goes_on_to_the_limit():
    real, fast = pair(1, drawn=False, max_episode_steps=1500)
    ending = finish(real, fast, lambda: pilot(real, swerve_at=15))
    assert ending[1:] == (False, True, {})
    assert 0.95 < real.unwrapped.tile_visited_count / len(real.unwrapped.track) < 1


def test_leaving_the_field_costs_100():
    real, fast = pair(2, drawn=False)
    ending = finish(real, fast, lambda: np.float32([0, 0.3, 0]))
    assert ending == (-100, True, False, {"lap_finished": False})


@pytest.mark.parametrize(("kwargs", "limit"), [({}, 1.5), ({"domain_randomize": True}, 2.5)])
def test_pixels_match_at_96_and_at_64(kwargs, limit):
    """Of 255, in the worst frame. Random colours have more contrast, so edges count for more."""
    real, fast = pair(3, **kwargs)
    small = gym.make(FAST, size=64, **kwargs)
    small.reset(seed=3)
    shrink = ObservationCodec(real.observation_space, ObservationSettings(size=64))
    for _ in range(200):
        action = pilot(real)
        frame = real.step(action)[0]
        assert np.abs(frame.astype(int) - fast.step(action)[0]).mean() < limit
        shrunk = shrink.encode([frame])["image"][0]
        assert np.abs(shrunk.astype(int) - small.step(action)[0]).mean() < limit + 0.5


def test_a_frame_does_not_depend_on_those_drawn_beside_it():
    envs = gym.make_vec(FAST, 8, size=50)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for step in range(400):
        frames = envs.step(envs.action_space.sample() * np.float32([0.1, 1, 0]))[0]
        slot = step % 8
        np.testing.assert_array_equal(frames[slot], envs.race.frames(np.array([slot]))[0])


def test_it_passes_gymnasiums_checker():
    env = gym.make(FAST, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().shape == (400, 600, 3)


def test_the_vector_env_equals_gymnasiums_own_across_resets():
    ours = gym.make_vec(FAST, 3, max_episode_steps=400)
    theirs = gym.make_vec(FAST, 3, vectorization_mode="sync", max_episode_steps=400)
    assert data_equivalence(ours.reset(seed=7), theirs.reset(seed=7), exact=True)
    actions, endings = np.float32([[0, 0.4, 0], [0.2, 0.1, 0], [0, 0, 0]]), np.zeros(2, int)
    for _ in range(500):
        step = ours.step(actions)
        assert data_equivalence(step, theirs.step(actions), exact=True)
        endings += step[2].sum(), step[3].sum()
    assert endings.all()


def test_the_batch_equals_the_env_with_actions_held():
    batch, env = vec_env_for(EnvFactory(FAST, max_steps=100)), gym.make(FAST)
    first = batch.start([0, 1, 2], [3, 4, 4]).observations
    np.testing.assert_array_equal(first[2], env.reset(seed=4)[0])
    action = np.float32([0.01, 0.5, 0])
    for decision in range(34):
        step = batch.step(np.array([2]), action[None], 3)
        singles = [env.step(action) for _ in range(3 if decision < 33 else 1)]
        np.testing.assert_array_equal(step.observations[0], singles[-1][0])
        assert step.rewards[0] == pytest.approx(sum(single[1] for single in singles))
        assert step.truncated[0] == (decision == 33)


@pytest.mark.parametrize(
    ("continuous", "action"), [(True, [0, np.nan, 0]), (True, [0, 1]), (False, 5), (False, -1)]
)
def test_bad_actions_are_refused(continuous, action):
    env = gym.make(FAST, continuous=continuous, disable_env_checker=True)
    env.reset(seed=0)
    with pytest.raises(InvalidAction):
        env.step(action)
