"""What an agent will see, as a picture for its user to check."""

import io

from PIL import Image

from reverie.core import seeds
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.vec_env import random_actions
from reverie.envs.vector.vec_env_cache import vec_env_for
from reverie.spaces.pictures import of_image, side_by_side
from reverie.spaces.preprocessor import Preprocessor

_PREVIEWED = (0, 10, 20, 40, 60)  # steps


def preview(preprocessor: Preprocessor, job: tuple[EnvFactory, float]) -> bytes:
    """A job: a PNG of a few moments of random play, as the agent sees them, in so many steps."""
    factory, last = job[0], int(min(job[1], _PREVIEWED[-1]))
    vec_env, panels = vec_env_for(factory), {}
    preprocessor = preprocessor.fitted_to(factory.id, vec_env)
    preprocessor.actions.space.seed(0)
    (slots, observations), ended = vec_env.start([0], [seeds.TRAINING.start]), False
    for time in range(last + 1):
        ended |= time == last
        if time in _PREVIEWED or ended:
            panels[f"step {time}"] = of_image(
                preprocessor.observations.encode(observations)["image"][0]
            )
        if ended:
            break
        step = vec_env.step(slots, random_actions(vec_env, preprocessor.actions, slots), 1)
        observations, slots = step.observations, step.survivors(slots)
        ended = not len(slots)
    file = io.BytesIO()
    Image.fromarray(side_by_side(panels)).save(file, "PNG")
    return file.getvalue()
