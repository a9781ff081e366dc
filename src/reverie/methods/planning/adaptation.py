"""FAMLE in deployment: believe in a situation, start from its embedding, and fine-tune.

All of it is pure, and for one slot. Its state is a tree of fixed shape, so nothing is compiled
again as it learns. A fine-tuned model is kept as its difference from the trained one.
"""

from dataclasses import dataclass
from typing import TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.protocols import Transition
from reverie.methods.planning.dynamics.networks import (
    ConditionedWeights,
    Dynamics,
    DynamicsScales,
    DynamicsWeights,
    Examples,
    conditioned,
    reward_targets,
)
from reverie.methods.planning.settings import AdaptSettings
from reverie.nets.normalisation import MAX_DEVIATIONS
from reverie.nets.optimiser import Adam, TrainState, new_train_state
from reverie.nets.types import Tensor, Terms

_HELD_OUT = 16  # the most transitions, which a fit has not seen, that decide whether it is used
_BLENDING = 12  # a situation with 6% more error gets half the share


class Prior(TypedDict):
    weights: DynamicsWeights
    scales: DynamicsScales


class Window(Examples):
    errors: jax.Array  # of each situation's embedding
    reward: jax.Array
    has_reward: Tensor


class InUse(TypedDict):
    tuned: jax.Array
    situation: jax.Array
    change: ConditionedWeights


class FineTuning(TypedDict):
    running: jax.Array
    began: jax.Array
    situation: jax.Array
    train_state: TrainState[ConditionedWeights]


class AdaptationState(TypedDict):
    window: Window
    count: jax.Array  # transitions ever recorded
    used: InUse
    fit: FineTuning


@dataclass(frozen=True)
class Adaptation:
    model: Dynamics
    settings: AdaptSettings

    def blank(self) -> AdaptationState:
        """It is made in NumPy, so that nothing is compiled."""
        model, rows = self.model, self.settings.window
        weights = conditioned(model.init(np.random.default_rng(0)), 0)
        unchanged, zero = jax.tree.map(np.zeros_like, weights), np.array(0, np.int32)
        widths = {"inputs": [model.inputs], "change": [model.state], "errors": [model.situations]}
        widths |= {"reward": [], "has_reward": []}
        fit = {"running": np.array(False), "began": zero, "situation": zero}
        state = {
            "window": {name: np.zeros((rows, *rest), np.float32) for name, rest in widths.items()},
            "count": zero,
            "used": {"tuned": np.array(False), "situation": zero, "change": unchanged},
            "fit": {**fit, "train_state": new_train_state(unchanged)},
        }
        return cast(AdaptationState, state)

    def record(
        self, prior: Prior, state: AdaptationState, transition: Transition
    ) -> AdaptationState:
        """Each embedding's error is taken now, once, which makes the belief free to read."""
        model, weights, scales = self.model, prior["weights"], prior["scales"]
        step = transition["obs"], transition["action"], transition["next_obs"]
        example = model.examples(scales, *step)
        copies = jax.tree.map(lambda leaf: jnp.tile(leaf, (model.situations, 1)), example)
        errors = model.errors(weights["members"], weights["embeddings"], copies)
        reward = reward_targets(scales, transition["reward"])["reward"][0]
        reward = reward.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        row = Window(**example, errors=errors, reward=reward, has_reward=transition["has_reward"])
        at = state["count"] % self.settings.window
        window = jax.tree.map(lambda rows, new: rows.at[at].set(new), state["window"], row)
        return {**state, "window": window, "count": state["count"] + 1}

    def evidence(self, state: AdaptationState) -> jax.Array:
        """Return the logits of the belief."""
        held = jnp.clip(state["count"], 1, self.settings.window)
        return -self.settings.sharpness * state["window"]["errors"].sum(axis=0) / held

    def shares(self, state: AdaptationState) -> jax.Array:
        """Weigh the situations for a blend. Unlike the belief, this uses only ratios of errors."""
        return jax.nn.softmax(-_BLENDING * jnp.log(state["window"]["errors"].sum(axis=0) + 1e-30))

    def weights(self, prior: Prior, state: AdaptationState) -> ConditionedWeights:
        """Plan with the likeliest situation's weights, until a fit has proved itself."""
        used = state["used"]
        situation = jnp.where(used["tuned"], used["situation"], self.evidence(state).argmax())
        return _changed(prior, situation, used["change"])

    def online(self, prior: Prior, state: AdaptationState, key: jax.Array) -> AdaptationState:
        """Do one decision's share of the work."""
        if self.settings.mode != "online" or not self.settings.steps:
            return state
        fit, (first, second) = state["fit"], jax.random.split(key)
        done = fit["running"] & (fit["train_state"]["count"] >= self.settings.steps)
        state = jax.lax.cond(done, lambda: self._conclude(prior, state), lambda: state)
        due = ~state["fit"]["running"] & (state["count"] - fit["began"] >= self.settings.interval)
        state = jax.lax.cond(due, lambda: self._begin(state, 0, first), lambda: state)
        return self._train(prior, state, self.settings.slice, second)

    def at_once(self, prior: Prior, state: AdaptationState, key: jax.Array) -> AdaptationState:
        """Do a whole fit. The newest transitions are held out to test it."""
        first, second = jax.random.split(key)
        state = self._begin(state, jnp.minimum(state["count"] // 5, _HELD_OUT), first)
        return self._conclude(prior, self._train(prior, state, self.settings.steps, second))

    def _begin(
        self, state: AdaptationState, held_out: jax.Array | int, key: jax.Array
    ) -> AdaptationState:
        evidence, used = self.evidence(state), state["used"]
        sampled = self.settings.choice == "sampled"
        situation = jax.random.categorical(key, evidence) if sampled else evidence.argmax()
        train_state = jax.tree.map(jnp.zeros_like, state["fit"]["train_state"])
        if not self.settings.from_prior:
            situation = jnp.where(used["tuned"], used["situation"], situation)
            train_state["weights"] = state["fit"]["train_state"]["weights"]
        fit = FineTuning(
            running=jnp.array(True),
            began=state["count"] - held_out,
            situation=situation,
            train_state=train_state,
        )
        return {**state, "fit": fit}

    def _rows(self, state: AdaptationState, ages: jax.Array) -> Window:
        at = (state["count"] - 1 - ages) % self.settings.window
        return jax.tree.map(lambda rows: rows[at], state["window"])

    def _train(
        self, prior: Prior, state: AdaptationState, most: int, key: jax.Array
    ) -> AdaptationState:
        model, settings, fit = self.model, self.settings, state["fit"]
        held = jnp.clip(state["count"], 1, settings.window)
        newest = jnp.minimum(state["count"] - fit["began"], held - 1)
        ages = jax.random.randint(key, (most, settings.batch_size), newest, held)

        def loss(change: ConditionedWeights, batch: Window) -> tuple[jax.Array, Terms]:
            tuned = _changed(prior, fit["situation"], change)
            reward = model.head_outputs(tuned["reward_head"], batch)[0]
            missed = jnp.square(reward - batch["reward"])
            errors = model.errors(tuned["members"], tuned["embedding"], batch)
            return (errors + missed * batch["has_reward"]).mean(), {}

        def step(at: int, before: TrainState[ConditionedWeights]) -> TrainState[ConditionedWeights]:
            return Adam().step(loss, before, self._rows(state, ages[at]), settings.learning_rate)[0]

        steps = jnp.minimum(settings.steps - fit["train_state"]["count"], most) * fit["running"]
        train_state = jax.lax.fori_loop(0, steps, step, fit["train_state"])
        return {**state, "fit": {**fit, "train_state": train_state}}

    def _conclude(self, prior: Prior, state: AdaptationState) -> AdaptationState:
        """Use the fit, unless the trained weights do better on what came after it began."""
        fit, ages = state["fit"], jnp.arange(_HELD_OUT)
        unseen = ages < jnp.minimum(state["count"] - fit["began"], self.settings.window)
        batch, change = self._rows(state, ages), fit["train_state"]["weights"]
        tuned = _changed(prior, fit["situation"], change)
        after = self.model.errors(tuned["members"], tuned["embedding"], batch)
        before = batch["errors"][:, self.evidence(state).argmax()]
        helps = ((after - before) * unseen).sum() <= 0  # false for NaN too
        change = jax.tree.map(lambda leaf: jnp.where(helps, leaf, 0), change)
        used = InUse(tuned=helps, situation=fit["situation"], change=change)
        return {**state, "used": used, "fit": {**fit, "running": jnp.array(False)}}


def _changed(prior: Prior, situation: jax.Array, change: ConditionedWeights) -> ConditionedWeights:
    return jax.tree.map(jnp.add, conditioned(prior["weights"], situation), change)
