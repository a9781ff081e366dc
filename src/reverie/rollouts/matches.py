"""The outcome of games against an opponent, from the agent's side."""

import numpy as np

from reverie.agents.match_policy import MatchPolicy
from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.rollouts.spec import RolloutResult

OUTCOMES = "win", "draw", "loss"


def from_own_side(bundle: PolicyBundle, seeds: Array, result: RolloutResult) -> RolloutResult:
    """In a match, the returns become the agent's own, and the metrics gain its `OUTCOMES`.

    It wins if its return is above the mean of the others'.
    """
    if not (isinstance(bundle.policy, MatchPolicy) and (team := bundle.preprocessor.team)):
        return result
    keys = [f"return of {name}" for name in team.names]
    if any(keys - game.keys() for game in result.metrics):
        raise InputError(f"A match needs the players that the agent knows: {team.names}.")
    each = np.array([[game[key] for key in keys] for game in result.metrics])
    returns = each[np.arange(len(each)), seat_of(seeds, len(team.names))]
    others = (each.sum(axis=1) - returns) / (len(team.names) - 1)
    signs = np.where(np.isclose(returns, others, 1e-9, 1e-9), 0, np.sign(returns - others))
    metrics = [
        game | {f"{name}_rate": bool(sign == 1 - at) for at, name in enumerate(OUTCOMES)}
        for game, sign in zip(result.metrics, signs, strict=True)
    ]
    return result._replace(returns=returns, metrics=metrics)


def seat_of(seeds: Array, seats: int) -> Array:
    return seeds % 2**32 % seats


def points(result: RolloutResult) -> float:
    """The mean of 1 for a win, a half for a draw and 0 for a loss."""
    return float(np.mean([game["win_rate"] + game["draw_rate"] / 2 for game in result.metrics]))
