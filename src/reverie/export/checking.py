"""Running a written graph in ONNX Runtime, beside the agent or the model that it stands for.

Both get raw observations, the graph by the names that the manual gives, so nothing here relies on
how the graph was built.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from reverie.agents.agent import Agent, PoolingAgent
from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.export.onnx_graph import port
from reverie.export.samples import ObservationSampler
from reverie.spaces.actions import ActionCodec
from reverie.spaces.parts import part_of, parts_of

_EPISODES, _DECISIONS, _MOST_STEPS = 24, 4, 100
_TIES = 1  # episodes that may differ, as rounding decides between choices that are all but equal
_TOLERANCE = 1e-3  # as a share of the range of a number

Tensors = dict[str, Array]


_Step = tuple[int, Tensors, Tensors]  # the episode, what the graph gave, and what was wanted


class _Session:
    """An ONNX Runtime session that passes each `next_state` on as the next step's `state`."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base class of their own
            reason = str(error).rpartition(f"{path} failed:")[2]
            raise _refusal(f"ONNX Runtime cannot load its graph: {reason}") from None
        self.inputs = {tensor.name: tensor.shape for tensor in self._session.get_inputs()}
        self.outputs = [tensor.name for tensor in self._session.get_outputs()]
        self.reset()

    def reset(self) -> None:
        states = (name for name in self.inputs if name.startswith("state"))
        self._states = {name: np.zeros(self.inputs[name], np.float32) for name in states}

    def step(self, given: Tensors) -> Tensors:
        feed = {
            name: value for name, value in (given | self._states).items() if name in self.inputs
        }
        try:
            found = dict(zip(self.outputs, self._session.run(None, feed), strict=True))
        except Exception as error:
            raise _refusal(f"ONNX Runtime cannot run its graph: {error}") from None
        self._states = {name: found[f"next_{name}"] for name in self._states}
        return found


def _refusal(reason: str) -> InputError:
    return InputError(f"This agent cannot be exported, and no file was written. {reason}")


def _named(name: str, space: AnySpace, value: object) -> Tensors:
    return {
        port(name, path, part).name: np.asarray(part_of(value, path), part.dtype)
        for path, part in parts_of(space)
    }


def check_agent(path: Path, bundle: PolicyBundle, pools: bool) -> None:
    session, samples, preprocessor = _Session(path), ObservationSampler(bundle), bundle.preprocessor
    if (team := preprocessor.team) and "state" not in session.inputs:
        pairs = zip(team.observation_spaces, map(ActionCodec, team.action_spaces), strict=True)
        members = dict(zip((f".{name}" for name in team.names), pairs, strict=True))
    else:
        members = {"": (preprocessor.observations.space, preprocessor.actions)}
        preprocessor = copy.copy(preprocessor)
        preprocessor.team = team = None
    kind = PoolingAgent if pools else Agent
    agent, steps = kind(replace(bundle, preprocessor=preprocessor)), []
    for episode in range(_EPISODES):
        agent.reset(seed=0)
        session.reset()
        for _ in range(min(_DECISIONS * preprocessor.action_repeat, _MOST_STEPS)):
            seen, masks, given, wanted = {}, {}, Tensors(), Tensors()
            for suffix, (space, _) in members.items():
                seen[suffix[1:]] = raw = samples.observation(space)
                given |= _named(f"observation{suffix}", space, raw)
                if shape := session.inputs.get(f"mask{suffix}"):
                    given[f"mask{suffix}"] = masks[suffix[1:]] = samples.mask(shape)
            actions: Any = agent.act(seen, masks) if team else {"": agent.act(raw, masks.get(""))}
            for suffix, (_, codec) in members.items():
                wanted |= _named(f"action{suffix}", codec.space, actions[suffix[1:]])
            steps.append((episode, session.step(given), wanted))
    ranges = {}
    for suffix, (_, codec) in members.items():
        ends = codec.values(np.array([[-1], [1]]) * codec.layout.continuous())
        for (place, part), (low, high) in zip(parts_of(codec.space), ends, strict=True):
            ranges[port(f"action{suffix}", place, part).name] = high - low
    _compare(steps, ranges)


def check_model(path: Path, bundle: PolicyBundle) -> None:
    """Each episode has two observations. A model with memory then goes on from its prediction."""
    session, samples = _Session(path), ObservationSampler(bundle)
    model, steps = Agent(bundle).model, []
    space, codec = bundle.preprocessor.observations.space, bundle.preprocessor.actions
    assert model is not None
    for episode in range(_EPISODES):
        session.reset()
        seen = [samples.observation(space) for _ in range(2)]
        vectors = map(codec.nearest, samples.random.uniform(-1, 1, (3, codec.layout.size)))
        actions = [codec.native(row) for row in codec.decode(np.stack(list(vectors)))]
        start = model.observe(seen[0])
        first = model.imagine(start, actions[:2], samples=None)
        second = model.imagine(model.observe(seen[1], start, actions[0]), actions[1:], samples=None)
        for time in range(2 + ("state" in session.inputs)):
            future, at = (second, time - 1) if time else (first, 0)
            given = _named("observation", space, seen[min(time, 1)])
            given |= _named("action", codec.space, actions[time]) | {"imagined": np.array(time > 1)}
            parts = [part_of(future[0], place) for place, _ in parts_of(model.observation_space)]
            results = (array[0, at] for array in (*parts, future.rewards, future.continues))
            wanted = dict(zip(session.outputs, results, strict=False))
            steps.append((episode, session.step(given), wanted))
    ranges = {"continues": np.ones(())}
    for name in wanted.keys() - ranges.keys():
        values = np.array([tensors[name] for *_, tensors in steps])
        spread = np.ptp(np.nan_to_num(values.astype(float)), axis=0)
        is_image = values.ndim == 4 and values.dtype == np.uint8  # it may be a level off
        ranges[name] = np.array(1 / _TOLERANCE) if is_image else spread
    _compare(steps, ranges)


def _compare(steps: Sequence[_Step], ranges: Tensors) -> None:
    differences = {}
    for episode, found, wanted in steps:
        for name, span in ranges.items():
            ours, theirs = found[name].astype(float), wanted[name].astype(float)
            close = np.isclose(ours, theirs, 1e-6, _TOLERANCE * span + 1e-6, equal_nan=True)
            if not close.all():
                pair = f"{ours[~close][0]:.7g} where the agent gives {theirs[~close][0]:.7g}"
                differences[episode] = f"{name} holds {pair}"
    if len(differences) > _TIES:
        raise _refusal(
            f"Its graph differs from it in {len(differences)} of {_EPISODES} trial episodes. In "
            f"one, {next(iter(differences.values()))}."
        )
