"""A method's iterations, without the run folder and the evaluations around them."""

import itertools

from turns import Work

from reverie.engines import Engine
from reverie.methods.common.method import AnyMethod, RunContext, build_method
from reverie.rollouts.runner import RolloutRunner
from reverie.training import env_info, request


def built(preset: str, changes: dict, engine: Engine) -> AnyMethod:
    config, folder, *_ = request.resolve(preset, None, changes, fresh=True)
    info = env_info.examine(config, None, engine)
    runner = RolloutRunner(engine, info.factory, info.job_size)
    context = RunContext(
        info.preprocessor,
        info.step_limit,
        engine,
        engine,
        runner,
        folder.episodes,
        rules=info.look.rules,
    )
    return build_method(config, context)


def stepping(method: AnyMethod, iterations: int = 1) -> Work:
    state, numbers = method.init(), itertools.count(1)

    def work() -> int:
        nonlocal state
        steps = 0
        for number in itertools.islice(numbers, iterations):
            state, log = method.step(state, number)
            steps += log.env_steps
        return steps

    return work
