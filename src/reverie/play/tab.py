"""What one browser tab asks of its dream, and what it is shown."""

import base64
import contextlib
import io
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from reverie.agents.agent_file import SavedAgent
from reverie.core.arrays import Array, Columns
from reverie.envs.factory import EnvFactory
from reverie.play.controls import Controls
from reverie.play.dream import DreamEpisode, DreamingAgent
from reverie.play.facts import facts_of
from reverie.play.real_game import RealGame
from reverie.play.sliders import sliders_of
from reverie.spaces import pictures

_MOST_PLOTS = 35
_LARGEST_PICTURE = 480, 480

Message = dict[str, object]


class Request(BaseModel, extra="forbid", allow_inf_nan=False):
    do: Literal["step", "restart", "return", "latent", "look"]
    keys: frozenset[str] = frozenset()
    agent: bool = False
    temperature: Annotated[float, Field(ge=0, le=10)] = 1.0
    index: Annotated[int, Field(ge=0)] = 0
    value: float = 0.0


class Tab:
    """`absence` says why there is no `factory`."""

    def __init__(
        self, saved: SavedAgent, agent: DreamingAgent, factory: EnvFactory | None, absence: str
    ) -> None:
        self._agent, self._absence = agent, absence
        self._env_id, real = factory.id if factory else saved.env.id or "", None
        self._dream = DreamEpisode(agent, None)
        try:
            self._dream.real = real = RealGame(saved, factory) if factory else None
            self._dream.restart()
        except Exception as error:  # it is the user's code, or a package that is not installed
            self._go_on_alone(error)
        self._facts = facts_of(self._env_id, real.env if real else None, agent.preprocessor)
        self._controls = Controls(agent.preprocessor.actions, self._facts.action_names)
        self._sliders = sliders_of(agent, self._facts.observation_names[:_MOST_PLOTS])

    def close(self) -> None:
        real, self._dream.real = self._dream.real, None
        with contextlib.suppress(Exception):  # Ctrl-C may have reached its process first
            if real:
                real.close()

    def _go_on_alone(self, error: Exception) -> None:
        self.close()
        self._absence = f"{error}" or type(error).__name__

    def describe(self, name: str) -> Message:
        names = self._facts.observation_names
        return {
            "agent": name,
            "env": self._env_id,
            "goal": self._facts.goal,
            "rate": self._facts.rate,
            "stochastic": self._agent.is_stochastic,
            "keys": [{"keys": keys, "label": label} for keys, label, *_ in self._controls.bindings],
            "sliders": [slider._asdict() for slider in self._sliders],
            "plots": ["reward", *names[:_MOST_PLOTS]] if names else [],
            "unplotted": max(len(names) - _MOST_PLOTS, 0),
        }

    def answer(self, request: Request) -> Message:
        try:
            return self._answer(request)
        except Exception as error:
            if not self._dream.real:
                raise
            self._go_on_alone(error)
            return self._answer(request)

    def _answer(self, request: Request) -> Message:
        dream = self._dream
        action = self._controls.action(request.keys, dream.action)
        match request.do:
            case "step":
                dream.step(None if request.agent else action, request.temperature)
            case "restart":
                dream.restart()
            case "return":
                dream.return_to_reality()
            case "latent" if request.index < len(self._sliders):
                latents = np.asarray(dream.state["latents"])[0]
                dream.set_latents(self._sliders[request.index].moved(latents, request.value))
        held = dream.action if request.agent and dream.action is not None else action
        return self._view(held, request.temperature)

    def _view(self, held: Array, temperature: float) -> Message:
        dream = self._dream
        seen, latents = self._agent.decode(dream.state), np.asarray(dream.state["latents"])[0]
        reward, ending, score = _numbers([dream.reward, dream.ending, dream.score])
        predicted = {"reward": reward, "ending": ending} if dream.origin == "imagined" else {}
        dreamed = {"score": score, "ended": dream.ended, "origin": dream.origin}
        view: Message = {
            "steps": dream.steps,
            "action": "" if dream.action is None else self._controls.describe(dream.action),
            "latents": _numbers([latents[slider.latent] for slider in self._sliders]),
            "dream": dreamed | predicted | _shown(seen),
            "absence": self._absence,
        }
        if "vector" in seen:
            futures = dream.futures(held, temperature)
            futures = np.dstack([futures[..., -1], futures[..., :-1][..., :_MOST_PLOTS]])
            bands = np.quantile(futures, [0, 0.5, 1], axis=1).transpose(2, 0, 1)
            view["futures"] = np.nan_to_num(bands).tolist()
        if real := dream.real:
            shown: Message = {"score": real.score, "ended": real.ended}
            if not real.ended:
                picture = real.picture()
                shown |= _shown(real.seen) | ({"reward": real.reward} if dream.steps else {})
                shown |= {} if picture is None else {"game": _data_url(picture, "JPEG")}
            view["real"] = shown
        return view


def _numbers(values: object) -> list[float]:
    return np.nan_to_num(np.asarray(values, float)).ravel().tolist()


def _shown(seen: Columns) -> Message:
    shown: Message = {}
    if "vector" in seen:
        shown["numbers"] = _numbers(seen["vector"][0, :_MOST_PLOTS])
    if "image" in seen:
        image = seen["image"][0]
        plain = image.shape[-1] in (1, 3)
        rgb = image.repeat(3 // image.shape[-1], axis=-1) if plain else pictures.of_image(image)
        shown["image"] = _data_url(rgb, "PNG")
    return shown


def _data_url(picture: Array, kind: str) -> str:
    image, file = Image.fromarray(picture), io.BytesIO()
    image.thumbnail(_LARGEST_PICTURE, Image.Resampling.BILINEAR)
    image.save(file, kind, quality=90, compress_level=1)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
