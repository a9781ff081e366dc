"""What an agent will see, as a picture for its user to check."""

import io

from PIL import Image

from reverie.envs.factory import EnvFactory
from reverie.envs.probe.random_play import RandomPlay
from reverie.envs.vector.vec_env_cache import vec_env_for
from reverie.spaces.pictures import of_image, side_by_side
from reverie.spaces.preprocessor import Preprocessor

_PREVIEWED = (0, 10, 20, 40, 60)  # steps


def preview(preprocessor: Preprocessor, job: tuple[EnvFactory, float]) -> bytes:
    """A PNG of a few moments of random play as the agent sees them, within so many steps."""
    factory, allowance = job
    vec_env, panels = vec_env_for(factory), {}
    codec = preprocessor.fitted_to(factory.id, vec_env).observations
    steps, is_last = min(allowance / factory.traits.batch_size, _PREVIEWED[-1]), False
    play = RandomPlay(vec_env, factory.id, steps, limits=preprocessor.limits)
    while not is_last:
        play.advance()
        if (is_last := play.ended or play.spent) or play.time in _PREVIEWED:
            panels[f"step {play.time}"] = of_image(codec.encode(play.observations)["image"][0])
    file = io.BytesIO()
    Image.fromarray(side_by_side(panels)).save(file, "PNG")
    return file.getvalue()
