"""A scripted controller for FetchPickAndPlace, from which to record demonstrations."""

import numpy as np


def act(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Move above the block, go down, close the fingers, and carry it to the goal."""
    numbers, block = observation["observation"], observation["achieved_goal"]
    to_block, opening = numbers[6:9], numbers[9:11].sum()
    if np.linalg.norm(to_block) < 0.02:
        is_held = opening < 0.055
        move, fingers = observation["desired_goal"] - block if is_held else to_block, -1
    elif np.linalg.norm(to_block[:2]) < 0.015:
        move, fingers = to_block, 1
    else:
        move, fingers = to_block + np.array([0, 0, 0.05]), 1
    return np.append(np.clip(10 * move, -1, 1), fingers)
