"""What `start.agent` gives a run: its weights, or a warm-up that it plays as a teacher."""

import math

import jax
import numpy as np

from reverie.agents import agent_file, loading
from reverie.agents.match_policy import played_by
from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Tree
from reverie.core.errors import InputError
from reverie.core.user_code import is_controller, short_name
from reverie.data.demonstrations import Demonstrations
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.start_config import StartAgentSettings
from reverie.rollouts import spec
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult
from reverie.spaces.goal_places import GoalPlaces
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import Shard


def earlier(settings: StartAgentSettings, kind: str, ours: Preprocessor) -> PolicyBundle | None:
    """The agent to start from, if it has this kind of policy and reads its inputs as this run does.

    Any that does not fit the environment is refused.
    """
    if not (name := settings.agent):
        return None
    if is_controller(name):
        loading.as_controller(name, ours)
        return None
    bundle = agent_file.read(agent_file.locate(name)).bundle
    theirs = bundle.preprocessor
    try:
        fitted = theirs.fitted_to("this environment", ours.spaces, "It")
    except InputError as error:
        raise InputError(
            f"{name} has the observations {theirs.observations.space} and the actions "
            f"{theirs.actions.space}, but the environment has {ours.observations.space} and "
            f"{ours.actions.space}. {error}"
        ) from None
    keys = "observation", "readings", "action_repeat"
    first, second = fitted.describe(), ours.describe()
    is_alike = (
        all(first[key] == second[key] for key in keys)
        and theirs.actions.bounds == ours.actions.bounds
    )
    return bundle if bundle.policy.kind == kind and is_alike else None


def same_shapes(first: Tree, second: Tree) -> bool:
    return bool(jax.tree.map(np.shape, first) == jax.tree.map(np.shape, second))


def teach(
    context: RunContext, settings: StartAgentSettings, decisions: int, random: np.random.Generator
) -> tuple[RolloutResult, StepLog]:
    """Let the agent play whole episodes, with noise, until they come to so many decisions."""
    fit, runner, parts = context.preprocessor, context.runner, list[RolloutResult]()
    teacher = played_by(loading.as_controller(settings.agent, fit, settings.noise), fit)
    wanted, steps = decisions * fit.action_repeat, 0
    runner.allow(runner.left)  # for any number of episodes
    while steps < wanted and (
        not parts or (runner.left >= fit.action_repeat and not parts[-1].cut)
    ):
        lengths = np.concatenate([[context.step_limit], *(part.steps for part in parts)])
        count = math.ceil((wanted - steps) / lengths.mean() / 2) if runner.left > 2 * wanted else 1
        chosen = seeds.for_training(random, count)
        parts.append(runner.collect_episodes(teacher, chosen, record=True, cap=wanted))
        steps += int(parts[-1].steps.sum())
    played = spec.joined(parts)
    score = float(played.returns.mean())
    metrics = {"score": score, "episodes": len(played.returns)} | info_metrics("train", played)
    name = short_name(str(settings.agent))
    note = f"The warm-up was played by {name}, which scored {score:.1f} with its noise."
    return played, StepLog(metrics, steps, notes=(note,))


def shown_in(
    context: RunContext, *shards: Shard, goals: GoalPlaces | None = None
) -> Demonstrations:
    image = context.preprocessor.observations.image_shape
    return Demonstrations.of(shards, image, goals=goals)
