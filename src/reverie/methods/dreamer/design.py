"""From the config and the spaces to the sizes of the networks."""

import math

from reverie.methods.common import network_checks
from reverie.methods.dreamer.config import FEW_FEATURES, DreamerConfig
from reverie.methods.dreamer.networks import RSSMModel
from reverie.methods.dreamer.policy import DreamerPolicy
from reverie.methods.dreamer.rssm import RSSM
from reverie.nets.types import ImageShape
from reverie.runtime.limits import require_memory
from reverie.spaces.preprocessor import Preprocessor

_LAYERS = (4, 16), (2, 32), (2, 64)  # the patch and the channels of each that an image may get
_WIDENING = {"small": 2, "medium": 3, "large": 4}  # of those channels, in halves


def policy_for(config: DreamerConfig, preprocessor: Preprocessor) -> DreamerPolicy:
    settings, seen, layout = config.model, preprocessor.observations, preprocessor.actions.layout
    if settings.patches is None or settings.channels is None:
        patches, channels = _patch_layers(seen.image_shape)
        layers = patches, tuple(_WIDENING[config.size] * depth // 2 for depth in channels)
    else:
        layers = network_checks.patch_layers(
            "model", settings.patches, settings.channels, seen.image_shape
        )
    rssm = RSSM(layout.size, settings.memory, settings.hidden, settings.latents, settings.classes)
    model = RSSMModel(rssm, seen.image_shape, seen.vector_size, *layers, settings.width)
    _require_room(config, model)
    return DreamerPolicy(model, layout, config.imagination.deterministic)


def _patch_layers(image: ImageShape | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    height, width, depth = image or (0, 0, 0)
    patches, channels = list[int](), list[int]()
    for largest, layer_depth in _LAYERS:
        patch = math.gcd(largest, height, width)
        if height * width * depth <= FEW_FEATURES or patch == 1:
            break
        patches.append(patch)
        channels.append(layer_depth)
        height, width, depth = height // patch, width // patch, layer_depth
    return tuple(patches), tuple(channels)


def _require_room(config: DreamerConfig, model: RSSMModel) -> None:
    rows, imagination = float(config.model.batch_size * config.model.window), config.imagination
    seen, features = model.pixels + 4 * model.vector, model.rssm.features
    require_memory(
        rows * (config.updates * (3 * seen + 100) + 24 * seen + 100 * features),
        "An iteration's sequences",
        "Lower model.batch_size, model.window or updates.",
    )
    require_memory(
        float(imagination.starts) * features * (60 * imagination.horizon + 8 * config.updates),
        "An iteration's dreams",
        "Lower imagination.starts or imagination.horizon.",
    )
    most = max(config.collect.warm_up, config.updates * config.collect.most_per_update)
    require_memory(
        3.0 * most * (seen + 100),
        "An iteration's decisions",
        "Lower collect.warm_up or collect.most_per_update.",
    )
