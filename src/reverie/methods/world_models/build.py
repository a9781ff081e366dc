"""The agent's shape, memory needs and first weights, which may come from an earlier agent."""

import math
from typing import cast

import numpy as np

from reverie.agents import agent_file, loading
from reverie.agents.match_policy import played_by
from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.methods.common import network_checks
from reverie.methods.world_models.config import WorldModelConfig
from reverie.methods.world_models.networks.latent import LatentWeights, encoder_of
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN
from reverie.methods.world_models.networks.vae import ConvVAE, PatchVAE
from reverie.methods.world_models.policy import Controller, WorldModelParameters, WorldModelPolicy
from reverie.nets.normalisation import unscaled
from reverie.runtime.limits import require_memory
from reverie.spaces.preprocessor import Preprocessor

_COMPRESSED = 0.1  # of a frame's bytes; a hopeful guess, as real episodes are measured later


def design(config: WorldModelConfig, preprocessor: Preprocessor) -> WorldModelPolicy:
    observations, actions = preprocessor.observations, preprocessor.actions
    v, m, c = config.vision, config.memory, config.controller
    vae: PatchVAE | ConvVAE | None = None
    if observations.channels:
        shape = config.observation.size, observations.channels, v.latents
        if v.layers == "convolutions":
            vae = ConvVAE(*shape, v.channels)
        else:
            vae = PatchVAE(*shape, v.patches, v.channels, v.hidden, v.leak)
    latents = (v.latents if vae else 0) + observations.vector_size
    policy = WorldModelPolicy(
        vae,
        MDNRNN(latents, actions.layout.size, m.hidden, m.mixtures, m.head),
        actions.layout,
        c.sample_latents,
        inputs=c.inputs,
        hidden=c.hidden,
        bins=network_checks.bins("controller", c.bins, actions.space),
    )
    network_checks.check_bias("controller", c.initial_bias, policy.outputs)
    return policy


def first_model(
    config: WorldModelConfig, policy: WorldModelPolicy, preprocessor: Preprocessor
) -> LatentWeights:
    if config.start.model:
        earlier = _earlier_agent("start.model", config.start.model, policy)
        if earlier.model is None:
            raise InputError(f"start.model: {config.start.model} does not hold its V and M.")
        return earlier.model
    random, size = seeds.stream(config.seed, Purpose.WEIGHTS), preprocessor.observations.vector_size
    fresh = LatentWeights(
        vae=policy.vae.init(random) if policy.vae else None, rnn=policy.rnn.init(random)
    )
    return {**fresh, "vector": unscaled(size)} if size else fresh


def first_parameters(
    config: WorldModelConfig, policy: WorldModelPolicy, model: LatentWeights
) -> WorldModelParameters:
    """The first controller. An earlier one keeps the model that it knows, until carried over."""
    if config.start.controller:
        earlier = _earlier_agent("start.controller", config.start.controller, policy).parameters
        shapes = {key: earlier[key].shape for key in ("controller", "readout") if key in earlier}
        if shapes != policy.controller_shapes:
            raise InputError(
                f"start.controller has the weights {shapes}, "
                f"but this run needs {policy.controller_shapes}."
            )
        return earlier
    layers = {name: np.zeros(shape, np.float32) for name, shape in policy.controller_shapes.items()}
    layers.get("readout", layers["controller"])[:, -1] = config.controller.initial_bias or 0
    return with_model(cast(Controller, layers), model)


def with_model(controller: Controller, model: LatentWeights) -> WorldModelParameters:
    """Add to a controller the parts of a model that the agent needs in order to act."""
    return {**controller, "encoder": encoder_of(model), "lstm": model["rnn"]["lstm"]}


def _earlier_agent(key: str, name: str, policy: WorldModelPolicy) -> PolicyBundle:
    theirs, bundle = agent_file.read_kind(WorldModelPolicy, key, name)
    for wanted, offered in ((policy.vae, theirs.vae), (policy.rnn, theirs.rnn)):
        if wanted != offered:
            raise InputError(
                f"{key}: {name} has {offered}, but this run needs {wanted}. Set the same sizes."
            )
    return bundle


def first_player(name: str, preprocessor: Preprocessor) -> PolicyBundle:
    return played_by(loading.as_controller(name, preprocessor), preprocessor)


def require_room(config: WorldModelConfig, policy: WorldModelPolicy) -> None:
    """Estimate each stage's memory, so that a run which cannot finish does not start."""
    collect, v, m, c = config.collect, config.vision, config.memory, config.controller
    frame = math.prod(policy.vae.shape) if policy.vae else 0
    episodes = max(collect.episodes, collect.held_out)
    remedy = "Lower collect.episodes or .held_out."
    require_memory(episodes * (1000.0 + frame), "An iteration's episodes", remedy)
    if frame:
        sample = v.steps * v.replicas * (100 + _COMPRESSED * frame)
        remedy = "Lower vision.steps, .batch_size or .replicas."
        require_memory(v.batch_size * (sample + 40.0 * frame), "Training V", remedy)
    latents = policy.rnn.latents
    sample = 32.0 * m.steps * m.replicas * (latents + policy.actions.size)
    require_memory(
        m.batch_size * (m.burn_in + m.window) * (sample + 64.0 * (m.hidden + m.mixtures * latents)),
        "Training M",
        "Lower memory.steps, .batch_size, .window, .burn_in, .replicas or its size.",
    )
    require_memory(1e4 * m.eval_horizon * latents, "Evaluating M", "Lower memory.eval_horizon.")
    size = sum(map(math.prod, policy.controller_shapes.values()))
    require_memory(
        8.0 * max(c.population) * (4 + max(c.episodes)) * size + 40.0 * policy.features**2,
        "A generation",
        "Lower controller.population, controller.episodes or the model's size.",
    )
