"""FAMLE in deployment: believe in a situation, start from its embedding, and fine-tune.

All of it is pure, and for one lane. What has been learned is a tree of fixed shape, so nothing is
compiled again as it grows. A fine-tuned model is kept as its difference from the trained one.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.settings import AdaptSettings
from reverie.arrays import Tree
from reverie.nets import descent, scaling
from reverie.nets.dynamics import Dynamics, situated

_CHECKED = 16  # the most transitions, which a fit has not seen, that decide whether it is used


@dataclass(frozen=True)
class Adaptation:
    model: Dynamics
    settings: AdaptSettings

    def blank(self) -> Tree:
        model, rows = self.model, self.settings.window
        weights = model.new(np.random.default_rng(0))
        weights["embedding"] = weights.pop("embeddings")[0]
        unchanged, zero = jax.tree.map(np.zeros_like, weights), np.array(0, np.int32)
        widths = {"inputs": [model.inputs], "change": [model.state], "errors": [model.situations]}
        widths |= {"reward": [], "rewarded": []}
        return {
            "window": {name: np.zeros((rows, *rest), np.float32) for name, rest in widths.items()},
            "count": zero,  # transitions ever recorded
            "used": {"tuned": np.array(False), "situation": zero, "change": unchanged},
            "fit": {
                "running": np.array(False),
                "began": zero,
                "situation": zero,
                "learner": descent.new_learner(unchanged),
            },
        }

    def record(self, prior: Tree, learned: Tree, transition: Tree) -> Tree:
        """Each embedding's error is taken now, once, which makes the belief free to read."""
        model, weights, scales = self.model, prior["weights"], prior["scales"]
        row = model.examples(scales, *(transition[key] for key in ("state", "action", "following")))
        copies = jax.tree.map(lambda leaf: jnp.tile(leaf, (model.situations, 1)), row)
        row |= {
            "errors": model.errors(weights["members"], weights["embeddings"], copies),
            "reward": scaling.standardised(scales["reward"], transition["reward"])[0],
            "rewarded": transition["rewarded"],
        }
        at = learned["count"] % self.settings.window
        window = {name: rows.at[at].set(row[name]) for name, rows in learned["window"].items()}
        return learned | {"window": window, "count": learned["count"] + 1}

    def evidence(self, learned: Tree) -> jax.Array:
        """The logits of the belief."""
        held = jnp.clip(learned["count"], 1, self.settings.window)
        return -self.settings.sharpness * learned["window"]["errors"].sum(axis=0) / held

    def weights(self, prior: Tree, learned: Tree) -> Tree:
        """Those to plan with. Until a fit has proved itself, the likeliest situation's."""
        used = learned["used"]
        situation = jnp.where(used["tuned"], used["situation"], self.evidence(learned).argmax())
        return _changed(prior, situation, used["change"])

    def online(self, prior: Tree, learned: Tree, key: jax.Array) -> Tree:
        """One decision's share of the work."""
        if self.settings.mode != "online" or not self.settings.steps:
            return learned
        fit, (first, second) = learned["fit"], jax.random.split(key)
        done = fit["running"] & (fit["learner"]["count"] >= self.settings.steps)
        learned = jax.lax.cond(done, lambda: self._conclude(prior, learned), lambda: learned)
        due = ~learned["fit"]["running"] & (
            learned["count"] - fit["began"] >= self.settings.interval
        )
        learned = jax.lax.cond(due, lambda: self._begin(learned, 0, first), lambda: learned)
        return self._descend(prior, learned, self.settings.slice, second)

    def at_once(self, prior: Tree, learned: Tree, key: jax.Array) -> Tree:
        """A whole fit. The newest transitions are held back to check it."""
        first, second = jax.random.split(key)
        learned = self._begin(learned, jnp.minimum(learned["count"] // 5, _CHECKED), first)
        return self._conclude(prior, self._descend(prior, learned, self.settings.steps, second))

    def _begin(self, learned: Tree, held_back: jax.Array | int, key: jax.Array) -> Tree:
        evidence, used = self.evidence(learned), learned["used"]
        sampled = self.settings.choice == "sampled"
        situation = jax.random.categorical(key, evidence) if sampled else evidence.argmax()
        learner = jax.tree.map(jnp.zeros_like, learned["fit"]["learner"])
        if not self.settings.from_prior:
            situation = jnp.where(used["tuned"], used["situation"], situation)
            learner["weights"] = learned["fit"]["learner"]["weights"]
        fit = {"running": jnp.array(True), "began": learned["count"] - held_back}
        return learned | {"fit": fit | {"situation": situation, "learner": learner}}

    def _rows(self, learned: Tree, ages: jax.Array) -> Tree:
        at = (learned["count"] - 1 - ages) % self.settings.window
        return {name: rows[at] for name, rows in learned["window"].items()}

    def _descend(self, prior: Tree, learned: Tree, most: int, key: jax.Array) -> Tree:
        model, settings, fit = self.model, self.settings, learned["fit"]
        held = jnp.clip(learned["count"], 1, settings.window)
        newest = jnp.minimum(learned["count"] - fit["began"], held - 1)
        ages = jax.random.randint(key, (most, settings.batch_size), newest, held)

        def loss(change: Tree, batch: Tree) -> jax.Array:
            own = _changed(prior, fit["situation"], change)
            missed = jnp.square(model.judged(own["judge"], batch)[0] - batch["reward"])
            errors = model.errors(own["members"], own["embedding"], batch)
            return (errors + missed * batch["rewarded"]).mean()

        def step(at: int, learner: Tree) -> Tree:
            gradients = jax.grad(loss)(learner["weights"], self._rows(learned, ages[at]))
            return descent.adam(learner, gradients, settings.learning_rate)

        steps = jnp.minimum(settings.steps - fit["learner"]["count"], most) * fit["running"]
        learner = jax.lax.fori_loop(0, steps, step, fit["learner"])
        return learned | {"fit": fit | {"learner": learner}}

    def _conclude(self, prior: Tree, learned: Tree) -> Tree:
        """Use the fit, unless the trained weights do better on what came after it began."""
        fit, ages = learned["fit"], jnp.arange(_CHECKED)
        unseen = ages < jnp.minimum(learned["count"] - fit["began"], self.settings.window)
        batch, change = self._rows(learned, ages), fit["learner"]["weights"]
        own = _changed(prior, fit["situation"], change)
        after = self.model.errors(own["members"], own["embedding"], batch)
        before = batch["errors"][:, self.evidence(learned).argmax()]
        helps = ((after - before) * unseen).sum() <= 0  # false for NaN too
        change = jax.tree.map(lambda leaf: jnp.where(helps, leaf, 0), change)
        used = {"tuned": helps, "situation": fit["situation"], "change": change}
        return learned | {"used": used, "fit": fit | {"running": jnp.array(False)}}


def _changed(prior: Tree, situation: jax.Array, change: Tree) -> Tree:
    return jax.tree.map(jnp.add, situated(prior["weights"], situation), change)
