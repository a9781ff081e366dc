"""From a config to the agent's shape and first weights, fresh or taken from an earlier agent."""

from dataclasses import replace

import numpy as np

from reverie import seeds
from reverie.agents import agent_file, tuning
from reverie.agents.policy import Brain
from reverie.agents.world_model import WorldModelPolicy
from reverie.arrays import Tree
from reverie.envs import user_code
from reverie.envs.interface import Interface
from reverie.errors import InputError
from reverie.methods import outputs
from reverie.methods.world_models.config import WorldModelConfig
from reverie.nets.conv_vae import ConvVAE
from reverie.nets.mdn_rnn import MDNRNN
from reverie.nets.patch_vae import PatchVAE
from reverie.nets.scaling import unscaled
from reverie.rollouts.teacher import Teacher


def design(config: WorldModelConfig, interface: Interface) -> WorldModelPolicy:
    observations, actions = interface.observations, interface.actions
    v, m, c = config.vision, config.memory, config.controller
    vision: PatchVAE | ConvVAE | None = None
    if observations.channels:
        shape = config.observation.size, observations.channels, v.latents
        convolutional = v.layers == "convolutions"
        vision = (
            ConvVAE(*shape, v.channels)
            if convolutional
            else PatchVAE(*shape, v.patches, v.channels, v.hidden, v.leak)
        )
    latents = (v.latents if vision else 0) + observations.vector_size
    memory = MDNRNN(latents, actions.layout.size, m.hidden, m.mixtures, m.head)
    policy = WorldModelPolicy(
        vision,
        memory,
        actions.layout,
        c.sample_latents,
        inputs=c.inputs,
        hidden=c.hidden,
        bins=outputs.bins("controller", c.bins, actions.space),
    )
    outputs.check_bias("controller", c.initial_bias, policy.outputs)
    return policy


def first_model(config: WorldModelConfig, policy: WorldModelPolicy, interface: Interface) -> Tree:
    """V's and M's weights, and the scales of the vector and of the reward, once known."""
    random, size = seeds.stream(config.seed, "weights"), interface.observations.vector_size
    fresh = {
        "vision": policy.vision.new(random) if policy.vision else None,
        "memory": policy.memory.new(random),
    }
    if not config.start.model:
        return fresh | ({"vector": unscaled(size)} if size else {})
    donor = _donor("start.model", config.start.model, policy)
    if donor.model is None:
        raise InputError(f"start.model: {config.start.model} does not hold its V and M.")
    return donor.model


def first_parameters(config: WorldModelConfig, policy: WorldModelPolicy, model: Tree) -> Tree:
    """An earlier controller comes with the V and M that it knows, until it is carried over."""
    if config.start.controller:
        donor = _donor("start.controller", config.start.controller, policy)
        shapes = {
            key: donor.parameters[key].shape
            for key in ("controller", "readout")
            if key in donor.parameters
        }
        if shapes != policy.controller_shapes:
            raise InputError(
                f"start.controller has the weights {shapes}, "
                f"but this run needs {policy.controller_shapes}."
            )
        return donor.parameters
    controller = {
        key: np.zeros(shape, np.float32) for key, shape in policy.controller_shapes.items()
    }
    controller["readout" if policy.hidden else "controller"][:, -1] = (
        config.controller.initial_bias or 0
    )
    return perception(model) | controller


def perception(model: Tree) -> Tree:
    """The part of a model that the agent needs in order to act."""
    senses = {"encoder": model["vision"]["encoder"]} if model["vision"] else {}
    senses |= {"vector": model["vector"]} if "vector" in model else {}
    return {"senses": senses, "lstm": model["memory"]["lstm"]}


def _donor(key: str, name: str, policy: WorldModelPolicy) -> Brain:
    brain = agent_file.read(agent_file.locate(name)).brain
    theirs = brain.policy
    if not isinstance(theirs, WorldModelPolicy):
        raise InputError(f"{key}: {name} is not a World Models agent.")
    for wanted, offered in ((policy.vision, theirs.vision), (policy.memory, theirs.memory)):
        if wanted != offered:
            raise InputError(
                f"{key}: {name} has {offered}, but this run needs {wanted}. Set the same sizes."
            )
    return brain


def teacher(name: str | None) -> Teacher | None:
    if name is None:
        return None
    if user_code.split(name):
        return user_code.bundle(name)
    return replace(tuning.open_agent(name).brain, model=None)
