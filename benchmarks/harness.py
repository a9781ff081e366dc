"""A method's iterations, without the run folder and the checks around them."""

import itertools

from turns import Work

from reverie.engines import Engine
from reverie.methods import registry
from reverie.methods.method import Method, Workshop
from reverie.rollouts.arena import Arena
from reverie.training import environment, request


def built(preset: str, changes: dict, engine: Engine) -> Method:
    config, folder = request.resolve(preset, None, changes)
    meeting = environment.meet(config, None, engine)
    arena = Arena(engine, meeting.recipe, meeting.job_size)
    workshop = Workshop(
        meeting.interface, meeting.step_limit, engine, engine, arena, folder.episodes
    )
    return registry.build(config, workshop)


def stepping(method: Method, iterations: int = 1) -> Work:
    state, numbers = method.start(), itertools.count(1)

    def work() -> int:
        nonlocal state
        steps = 0
        for number in itertools.islice(numbers, iterations):
            state, report = method.step(state, number)
            steps += report.env_steps
        return steps

    return work
