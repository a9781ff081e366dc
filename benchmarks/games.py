"""A trained agent against opponents that search, in both seats.

python benchmarks/games.py tictactoe AGENT       # exact chances, from the whole game tree
python benchmarks/games.py connect_four AGENT    # games against a two-ply search
"""

import argparse
import functools
from collections import Counter

import numpy as np
from scipy.signal import convolve2d

import reverie

# A board holds 1 for the stones of the player to move, and -1 for the other's.
LINES = np.array(
    [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]]
)
FOURS = np.ones((1, 4)), np.ones((4, 1)), np.eye(4), np.eye(4)[::-1]


def move_of(agent, board: np.ndarray, legal: np.ndarray, first: int) -> int:
    """`first` is the number in the first player's name."""
    seen = {"observation": np.stack([board > 0, board < 0], -1), "action_mask": legal}
    player = f"player_{first + np.count_nonzero(board) % 2}"
    return int(agent.act({key: part.astype(np.int8) for key, part in seen.items()}, player=player))


def after(board: tuple, cell: int) -> tuple:
    return tuple(-1 if at == cell else -mark for at, mark in enumerate(board))


@functools.cache
def ending(board: tuple) -> int | None:
    """For the player to move."""
    if (np.array(board)[LINES].sum(axis=1) == -3).any():
        return -1
    return None if 0 in board else 0


def replies(board: tuple) -> list[tuple]:
    return [after(board, cell) for cell in range(9) if not board[cell]]


@functools.cache
def minimax(board: tuple) -> int:
    return (
        max(-minimax(reply) for reply in replies(board)) if ending(board) is None else ending(board)
    )


def tictactoe(agent) -> None:
    @functools.cache
    def chances(board: tuple, ours: bool, perfect: bool) -> np.ndarray:
        """That the agent loses, draws and wins. Perfect play takes any best move."""
        if ending(board) is not None:
            return np.eye(3)[1 + ending(board) * (1 if ours else -1)]
        if ours:
            cells = np.array(board)
            return chances(
                after(board, move_of(agent, cells.reshape(3, 3), cells == 0, 1)), False, perfect
            )
        taken = [
            reply for reply in replies(board) if not perfect or -minimax(reply) == minimax(board)
        ]
        return np.mean([chances(reply, True, perfect) for reply in taken], axis=0)

    for name, perfect in (("random", False), ("perfect", True)):
        lost, drawn, won = np.mean(
            [chances((0,) * 9, first, perfect) for first in (True, False)], 0
        )
        print(f"Against {name} play: wins {won:.2%}, draws {drawn:.2%}, loses {lost:.2%}")


def dropped(board: np.ndarray, column: int) -> np.ndarray:
    board = -board
    board[np.flatnonzero(board[:, column] == 0)[-1], column] = -1
    return board


def is_lost(board: np.ndarray) -> bool:
    return any((convolve2d(board, line, "valid") == -4).any() for line in FOURS)


def searched(board: np.ndarray, plies: int) -> float:
    if is_lost(board):
        return -1
    columns = np.flatnonzero(board[0] == 0) if plies else []
    return max((-searched(dropped(board, move), plies - 1) for move in columns), default=0)


def connect_four(agent, games: int) -> None:
    """The opponent wins if it can, else avoids losing at once, and otherwise moves at random."""
    random, results = np.random.default_rng(0), Counter()
    for game in range(games):
        board, ours = np.zeros((6, 7), int), game % 2 == 0
        while not is_lost(board) and (legal := board[0] == 0).any():
            if ours:
                column = move_of(agent, board, legal, 0)
            else:
                columns = random.permutation(np.flatnonzero(legal))
                column = columns[np.argmin([searched(dropped(board, move), 1) for move in columns])]
            board, ours = dropped(board, column), not ours
        results[("loses" if ours else "wins") if is_lost(board) else "draws"] += 1
    rates = (f"{kind} {results[kind] / games:.1%}" for kind in ("wins", "draws", "loses"))
    print(f"In {games} games against a two-ply search:", ", ".join(rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=["tictactoe", "connect_four"])
    parser.add_argument("agent")
    parser.add_argument("--games", type=int, default=200)
    given = parser.parse_args()
    agent = reverie.load(given.agent)
    agent.reset(0)
    if given.game == "tictactoe":
        tictactoe(agent)
    else:
        connect_four(agent, given.games)


if __name__ == "__main__":
    main()
