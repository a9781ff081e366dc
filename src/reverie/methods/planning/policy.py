"""The planner as a policy. This adapter chooses the weights that it plans with, and adapts them."""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar, NotRequired, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import (
    RNG,
    AnyPolicy,
    Extras,
    PolicyBundle,
    for_each_slot,
    new_rng,
    next_keys,
)
from reverie.agents.protocols import Overrides, Transition
from reverie.core.arrays import Array, Columns
from reverie.core.errors import InputError
from reverie.core.settings import Values
from reverie.methods.planning import configuring
from reverie.methods.planning.adaptation import Adaptation, AdaptationState, Prior
from reverie.methods.planning.dynamics.ensemble import EnsembleModel, EnsembleWeights
from reverie.methods.planning.dynamics.networks import Dynamics, conditioned
from reverie.methods.planning.dynamics.support import Support
from reverie.methods.planning.planner import Planner, PlannerCarry, PlannerModel
from reverie.methods.planning.settings import ONLY_AFTER_LOGS, ConstraintSettings, MPCSettings
from reverie.methods.planning.step_functions import Source
from reverie.methods.sac.policy import Behaviour, Guide, SoftActor, SoftActorPolicy, in_situation
from reverie.nets.types import Observation, Tensor, Unstored
from reverie.spaces.action_limits import NO_LIMITS
from reverie.spaces.actions import ActionLayout, Bounds
from reverie.storage import episodes

_LEAST_SEARCH = {"samples": 16, "passes": 1, "horizon": 3}


class PlanningParameters(Prior):
    situation: Array  # the one that it assumes, if it does not adapt
    behaviour: NotRequired[Behaviour]
    support: NotRequired[Support]  # if it learned from logs alone
    guide: NotRequired[Guide]  # if it has no behaviour, and had a teacher
    trust: NotRequired[Array]  # below a half, its actor alone did better in training
    role: NotRequired[Array]  # in training, each slot's addition to that


class PlanningCarry(PlannerCarry):
    rng: RNG
    obs: Tensor
    acted: Tensor  # whether `obs` and `action` await their outcome
    adaptation: NotRequired[AdaptationState]


@dataclass(frozen=True)
class PlanningPolicy:
    kind: ClassVar[str] = "planning"
    LASTING: ClassVar[tuple[str, ...]] = "adaptation", "goal"

    model: Dynamics
    actions: ActionLayout
    bounds: Bounds
    situations: tuple[str, ...]
    settings: MPCSettings
    knows_reward: bool = True  # false if it was trained on logs that have none
    reward: Unstored = None  # a `Source`, in place of the learned reward
    constraint: Unstored = None
    has_behaviour: bool = False
    explores: bool = False  # by the noise of that behaviour's policy
    offset: tuple[float, ...] = ()

    @property
    def planner(self) -> Planner:
        model, functions = EnsembleModel(self.model), (self.reward, self.constraint)
        return Planner(model, self.actions, self.bounds, self.settings, *functions, self.offset)

    @property
    def adaptation(self) -> Adaptation | None:
        settings = self.settings.adapt
        return None if settings.mode == "off" else Adaptation(self.model, settings)

    @property
    def goal_size(self) -> int:
        return len(self.settings.reward.goal) if self.reward or self.constraint else 0

    @property
    def fits_on_reset(self) -> bool:
        return self.settings.adapt.mode == "episodic" and self.settings.adapt.steps > 0

    @property
    def world_model(self) -> PlannerModel:
        return PlannerModel(self.model, self.planner)

    def model_weights(self, bundle: PolicyBundle, carry: PlanningCarry) -> EnsembleWeights:
        """Return the weights that it now plans with."""
        slot = jax.tree.map(lambda rows: jnp.asarray(rows[0]), carry)
        return self._weights(jax.device_put(bundle.parameters), slot)

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, explores=self.has_behaviour and not deterministic)

    def with_settings(
        self, settings: MPCSettings, reward: Source | None = None, constraint: Source | None = None
    ) -> Self:
        """Check the settings against the model, and take them on."""
        configuring.check(replace(self.planner, settings=settings), self.has_behaviour)
        reward = configuring.function_for("reward", self.model, settings, reward)
        constraint = configuring.function_for("constraint", self.model, settings, constraint)
        return replace(self, settings=settings, reward=reward, constraint=constraint)

    def without_adaptation(self) -> Self:
        off = self.settings.adapt.model_copy(update={"mode": "off"})
        return replace(self, settings=self.settings.model_copy(update={"adapt": off}))

    def shrunk(self, share: float) -> Self:
        """Give up samples first, then passes, and last the horizon."""
        planner, smaller = self.settings.planner, {}
        for key, least in _LEAST_SEARCH.items() if planner.kind != "policy" else ():
            size = getattr(planner, key)
            smaller[key] = max(int(size * min(share, 1)), min(size, least))
            share *= size / smaller[key]
        changed = {"planner": planner.model_copy(update=smaller)}
        return replace(self, settings=self.settings.model_copy(update=changed))

    @property
    def search_size(self) -> str:
        planner = self.settings.planner
        return ", ".join(f"planner.{key} = {getattr(planner, key)}" for key in _LEAST_SEARCH)

    def unconstrained(self) -> Self:
        free = {"constraint": ConstraintSettings(), "limits": NO_LIMITS}
        if self.constraint is None and not self.settings.limits:
            return self
        return replace(self, settings=self.settings.model_copy(update=free), constraint=None)

    def violations(self, shard: Columns, rows: Array) -> dict[str, Array]:
        planner, actions, seen = self.planner, shard["action"], shard["vector"]
        previous = np.roll(actions, 1, axis=0)
        previous[episodes.first_rows(shard)] = planner.limits.at_rest
        broken = planner.limits.broken(actions[rows], previous[rows])
        if self.constraint is None:
            return broken
        usual = np.tile(np.array(self.settings.reward.goal, np.float32), (len(actions), 1))
        goals, kept = shard.get("goal", usual)[rows], np.zeros(len(rows), bool)
        for goal in set(map(tuple, goals)):
            steps = rows[chosen := (goals == goal).all(axis=1)]
            step = seen[steps], actions[steps], seen[steps + 1], np.array(goal, np.float32)
            kept[chosen] = jax.jit(planner.beyond)(*step) <= 0
        return {"constraint": ~kept} | broken

    def graphs(self, parameters: PlanningParameters) -> list[tuple[AnyPolicy, SoftActor]]:
        """Only its learned policy is exported. No graph holds the search."""
        if not self.has_behaviour:
            return []
        behaviour = in_situation(parameters["behaviour"], self._assumed(parameters))
        return [(SoftActorPolicy(self.actions), behaviour)]

    def sizes(self, parameters: PlanningParameters) -> Values:
        net, behaviour = self.model, parameters.get("behaviour")
        names = "hidden", "reward_hidden", "activation", "members"
        actor = SoftActorPolicy(self.actions).sizes(behaviour) if behaviour else {}
        return (
            {**{f"model.{name}": getattr(net, name) for name in names}, **actor}
            if net.situations == 1
            else {}
        )

    def check(self, parameters: PlanningParameters) -> None:
        net, weights = self.model, parameters["weights"]
        widths = [
            tuple(layer["bias"].shape[-1] for layer in layers[:-1])
            for layers in (weights["members"]["layers"], weights["reward_head"])
        ]
        first, count = weights["members"]["layers"][0]["weights"], len(self.situations)
        stored = *widths, first.shape[:2], weights["embeddings"].shape
        shapes = (net.members, net.inputs + net.embedding), (count, net.embedding)
        if stored != (net.hidden, net.reward_hidden, *shapes):
            raise ValueError("its weights do not have its model's sizes")
        if net.situations != count or not 0 <= parameters["situation"] < count:
            raise ValueError("its situations do not fit its model")
        if self.has_behaviour != ("behaviour" in parameters):
            raise ValueError("its learned policy is missing, or unexpected")
        configuring.check(self.planner, self.has_behaviour)

    def configured(self, bundle: PolicyBundle, overrides: Overrides) -> PolicyBundle:
        settings = configuring.overridden(self.settings, overrides, self.knows_reward)
        policy = self.with_settings(settings, overrides.reward, overrides.constraint)
        if "planner.pessimism" in overrides.settings and "support" not in bundle.parameters:
            raise InputError(ONLY_AFTER_LOGS)
        window = self.settings.adapt.window
        if bundle.carry and settings.adapt.window != window:
            raise InputError(
                f"This agent was saved with a window of {window} transitions, so adapt.window "
                "cannot change."
            )
        if settings.planner != self.settings.planner or "planner.kind" in overrides.settings:
            parameters = {key: part for key, part in bundle.parameters.items() if key != "trust"}
            bundle = replace(bundle, parameters=parameters)
        bundle = replace(bundle, preprocessor=bundle.preprocessor.with_limits(settings.limits))
        return replace(bundle, policy=policy, carry=bundle.carry if policy.adaptation else {})

    def initial_carry(self, seeds: Array) -> PlanningCarry:
        slot = {**self.planner.initial_carry(), "obs": np.zeros(self.model.state, np.float32)}
        slots = for_each_slot(self.forget(cast(PlanningCarry, slot)), len(seeds))
        return {**slots, "rng": new_rng(seeds)}

    def step(
        self, parameters: PlanningParameters, carry: PlanningCarry, observation: Observation
    ) -> tuple[jax.Array, PlanningCarry, Extras]:
        def decide(
            slot: tuple[PlanningCarry, jax.Array, Array, Array, Array | None],
        ) -> PlanningCarry:
            carried, obs, situation, role, mask = slot
            own: PlanningParameters = {**parameters, "situation": situation, "role": role}
            return self._decide(own, carried, obs, mask)

        seen = observation["vector"]
        assumed = jnp.broadcast_to(parameters["situation"], len(seen))
        roles = jnp.broadcast_to(parameters.get("role", 0.0), len(seen))
        carry = jax.lax.map(decide, (carry, seen, assumed, roles, observation.get("mask")))
        return jnp.asarray(carry["action"]), carry, {}

    def _decide(
        self, prior: PlanningParameters, carry: PlanningCarry, obs: jax.Array, mask: Tensor | None
    ) -> PlanningCarry:
        key, rng = next_keys(carry["rng"])
        keys = jax.random.split(key, 3)
        if adaptation := self.adaptation:
            before, zero = carry["adaptation"], jnp.zeros(())
            transition = Transition(
                obs=carry["obs"], action=carry["action"], next_obs=obs, reward=zero, has_reward=zero
            )
            recorded = jax.lax.cond(
                carry["acted"], lambda: adaptation.record(prior, before, transition), lambda: before
            )
            carry = {**carry, "adaptation": adaptation.online(prior, recorded, keys[0])}
        if behaviour := prior.get("behaviour"):
            shares = adaptation.shares(carry["adaptation"]) if adaptation else self._assumed(prior)
            behaviour = in_situation(behaviour, shares)
        weights = self._weights(prior, carry)
        support = prior.get("support") if self.settings.planner.pessimism else None
        given = weights, carry, obs, keys[1:], behaviour, self.explores, mask, support
        search = functools.partial(self.planner.plan, *given, prior.get("guide"))
        if "trust" in prior and not (self.reward or self.constraint):
            alone = functools.partial(self.planner.plan, *given, searches=False)
            planned = jax.lax.cond(prior["trust"] + prior["role"] > 0.5, search, alone)
        else:
            planned = search()
        return {**carry, **planned, "rng": rng, "obs": obs, "acted": jnp.array(True)}

    def _weights(self, prior: PlanningParameters, carry: PlanningCarry) -> EnsembleWeights:
        if self.adaptation:
            network = self.adaptation.weights(prior, carry["adaptation"])
        else:
            network = conditioned(prior["weights"], prior["situation"])
        return EnsembleWeights(network, prior["scales"], carry["goal"])

    def record(
        self, parameters: PlanningParameters, carry: PlanningCarry, transition: Transition
    ) -> PlanningCarry:
        carry = {**carry, "action": transition["action"], "acted": jnp.array(False)}
        if adaptation := self.adaptation:
            carry["adaptation"] = adaptation.record(parameters, carry["adaptation"], transition)
        return carry

    def fit(self, parameters: PlanningParameters, carry: PlanningCarry) -> PlanningCarry:
        adaptation, (key, rng) = self.adaptation, next_keys(carry["rng"])
        assert adaptation is not None

        def fitted() -> PlanningCarry:
            state = adaptation.at_once(parameters, carry["adaptation"], key)
            return {**carry, "adaptation": state, "rng": rng}

        return jax.lax.cond(carry["adaptation"]["count"] > 0, fitted, lambda: carry)

    def forget(self, carry: PlanningCarry) -> PlanningCarry:
        carry = {**carry, "acted": np.array(False)}
        return {**carry, "adaptation": self.adaptation.blank()} if self.adaptation else carry

    def belief(self, parameters: PlanningParameters, carry: PlanningCarry) -> jax.Array:
        if self.adaptation:
            return jax.nn.softmax(self.adaptation.evidence(carry["adaptation"]))
        return self._assumed(parameters)

    def _assumed(self, parameters: PlanningParameters) -> jax.Array:
        return jax.nn.one_hot(parameters["situation"], len(self.situations))

    def predict(
        self, parameters: PlanningParameters, carry: PlanningCarry, transition: Transition
    ) -> jax.Array:
        model, weights = self.planner.model, self._weights(parameters, carry)
        state = model.observe(weights, {"vector": transition["obs"][None]})
        state = model.imagine(weights, state, transition["action"][None]).state
        return jnp.asarray(model.decode(weights, state)["vector"][0])

    def saved(self, bundle: PolicyBundle, carry: PlanningCarry) -> PolicyBundle:
        reward = self.settings.reward.model_copy(update={"goal": tuple(carry["goal"].tolist())})
        policy = replace(self, settings=self.settings.model_copy(update={"reward": reward}))
        kept = {"adaptation": carry["adaptation"]} if self.adaptation else {}
        return replace(bundle, policy=policy, carry=kept)
