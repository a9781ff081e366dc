"""What random play and each constant action score, on the seeds that `reverie eval` uses."""

import argparse
import functools
import statistics
from concurrent.futures import ProcessPoolExecutor

from gymnasium import spaces

from reverie import seeds
from reverie.envs.recipe import Recipe
from reverie.presets.reading import parse_assignments


def scores(recipe: Recipe, action: int | None, episodes: int) -> str:
    returns = []
    with recipe.make() as env:
        for seed in range(seeds.FINAL, seeds.FINAL + episodes):
            env.reset(seed=seed)
            env.action_space.seed(seed)
            total, ended = 0.0, False
            while not ended:
                _, reward, *ending, _ = env.step(
                    env.action_space.sample() if action is None else action
                )
                total, ended = total + float(reward), any(ending)
            returns.append(total)
    name = "random" if action is None else f"always {action}"
    return (
        f"{name}: {statistics.mean(returns):.1f} ± {statistics.stdev(returns):.1f} over {episodes}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("keywords", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--episodes", type=int, default=100, help="of random play")
    parser.add_argument("--constant", type=int, default=10, help="episodes of each constant action")
    options = parser.parse_args()
    recipe = Recipe(options.env, parse_assignments(options.keywords))
    with recipe.make() as env:
        space = env.action_space
    actions = (
        range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else []
    )
    episodes = [options.episodes, *[options.constant] * len(actions)]
    with ProcessPoolExecutor() as pool:
        print(*pool.map(functools.partial(scores, recipe), [None, *actions], episodes), sep="\n")


if __name__ == "__main__":
    main()
