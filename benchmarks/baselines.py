"""What random play and each constant action score, on the seeds that `reverie eval` uses."""

import argparse
import functools
import itertools
import statistics
from concurrent.futures import ProcessPoolExecutor

from gymnasium import spaces

from reverie.core import seeds
from reverie.envs.factory import EnvFactory
from reverie.presets.reading import parse_assignments


def scores(factory: EnvFactory, repeat: int, action: int | None, episodes: int) -> str:
    returns = []
    with factory.make() as env:
        for seed in range(seeds.FINAL, seeds.FINAL + episodes):
            env.reset(seed=seed)
            env.action_space.seed(seed)
            total, held = 0.0, action
            for step in itertools.count():
                if action is None and step % repeat == 0:
                    held = env.action_space.sample()
                _, reward, *ending, _ = env.step(held)
                total += float(reward)
                if any(ending):
                    break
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
    parser.add_argument("--repeat", type=int, default=1, help="steps for which an action is held")
    options = parser.parse_args()
    factory = EnvFactory(options.env, parse_assignments(options.keywords))
    with factory.make() as env:
        space = env.action_space
    actions = (
        range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else []
    )
    episodes = [options.episodes, *[options.constant] * len(actions)]
    with ProcessPoolExecutor() as pool:
        print(
            *pool.map(
                functools.partial(scores, factory, options.repeat), [None, *actions], episodes
            ),
            sep="\n",
        )


if __name__ == "__main__":
    main()
