"""Atari games as DreamerV3 plays them at 100,000 steps (Hafner et al., 2023).

No action sticks, and an episode begins with up to 30 frames without one. A step is 4 frames, of
which Reverie pools the last two.
"""

import ale_py
import gymnasium as gym

gym.register_envs(ale_py)


class NoopStarts(gym.Wrapper):
    def reset(self, **keywords):
        self.env.reset(**keywords)
        for _ in range(self.np_random.integers(27)):
            self.unwrapped.ale.act(ale_py.Action.NOOP)
        observation, *_, info = self.env.step(0)
        return observation, info


def pong(**keywords) -> gym.Env:
    return NoopStarts(gym.make("ALE/Pong-v5", repeat_action_probability=0, **keywords))


def boxing(**keywords) -> gym.Env:
    return NoopStarts(gym.make("ALE/Boxing-v5", repeat_action_probability=0, **keywords))
