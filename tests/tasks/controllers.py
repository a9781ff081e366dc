"""Controllers for the toys, in each form that an AGENT may take."""

import numpy as np


def timid(observation):
    """For a Slider: the right way, at a fifth of the best gain."""
    return -0.4 * observation


class Counting:
    """Its action is the number of steps since its reset, in tenths."""

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return self.steps / 10


counting = Counting()


def echo(observation):
    """For a Quiz."""
    return np.array([4, 3 - observation["ear"][0]])


def nim(stones):
    return max(stones % 4, 1) - 1


def broken(observation):
    return 1 / 0
