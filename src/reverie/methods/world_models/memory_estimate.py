"""The memory that each stage will need, so that a run which cannot finish does not start."""

import math

from reverie.methods.world_models.config import WorldModelConfig
from reverie.methods.world_models.policy import WorldModelPolicy
from reverie.runtime.limits import require_memory

_COMPRESSED = 0.1  # of a frame's bytes; a hopeful guess, as real episodes are measured later


def require_room(config: WorldModelConfig, policy: WorldModelPolicy) -> None:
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
