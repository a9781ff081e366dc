"""What one browser tab asks of its dream, and what it is shown."""

import base64
import contextlib
import io
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from reverie.agents.agent_file import SavedAgent
from reverie.arrays import Array, Columns
from reverie.envs import pictures
from reverie.envs.factory import EnvFactory
from reverie.envs.observations import ObservationCodec
from reverie.play.controls import Controls
from reverie.play.dream import Dream, Dreamer
from reverie.play.real_game import Facts, RealGame
from reverie.play.sliders import Sliders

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
        self, saved: SavedAgent, dreamer: Dreamer, factory: EnvFactory | None, absence: str
    ) -> None:
        self._dreamer, self._sliders, self._absence = dreamer, Sliders(dreamer), absence
        self._env_id, real = factory.id if factory else saved.env.id or "", None
        self._dream = Dream(dreamer, None)
        try:
            self._dream.real = real = RealGame(saved, factory) if factory else None
            self._dream.restart()
        except Exception as error:  # it is the user's code, or a package that is not installed
            self._go_on_alone(error)
        self._facts = real.facts if real else Facts.without_the_game(self._env_id)
        self._controls = Controls(dreamer.preprocessor.actions, self._facts.meanings)

    def close(self) -> None:
        real, self._dream.real = self._dream.real, None
        with contextlib.suppress(Exception):  # Ctrl-C may have reached its process first
            if real:
                real.close()

    def _go_on_alone(self, error: Exception) -> None:
        self.close()
        self._absence = f"{error}" or type(error).__name__

    def describe(self, name: str) -> Message:
        codec = self._dreamer.preprocessor.observations
        names = _names(codec)
        latents = names if self._sliders.are_observed else []
        return {
            "agent": name,
            "env": self._env_id,
            "rate": self._facts.fps / self._dreamer.preprocessor.action_repeat,
            "keys": [{"keys": own.keys, "label": own.label} for own in self._controls.bindings],
            "sliders": [
                {"name": latents[at] if latents else f"z{at}", "range": own}
                for at, own in enumerate(self._sliders.ranges.tolist())
            ],
            "plots": [*names[:_MOST_PLOTS], "reward"] if names else [],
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
            case "latent":
                latents = np.asarray(dream.state["latents"])[0]
                dream.set_latents(self._sliders.moved(latents, request.index, request.value))
        held = dream.action if request.agent and dream.action is not None else action
        return self._view(held, request.temperature)

    def _view(self, held: Array, temperature: float) -> Message:
        dream, codec = self._dream, self._dreamer.preprocessor.actions
        seen = self._dreamer.decode(dream.state)
        view: Message = {
            "steps": dream.steps,
            "ended": dream.ended,
            "figures": _numbers([dream.reward, dream.ending, dream.score]),
            "action": [] if dream.action is None else _numbers(codec.decode(dream.action[None])),
            "latents": _numbers(self._sliders.values(np.asarray(dream.state["latents"])[0])),
            "dream": _shown(seen),
            "absence": self._absence,
        }
        if "vector" in seen:
            futures = dream.futures(held, temperature)
            futures = np.dstack([futures[..., :-1][..., :_MOST_PLOTS], futures[..., -1]])
            bands = np.quantile(futures, [0, 0.5, 1], axis=1).transpose(2, 0, 1)
            view["futures"] = np.nan_to_num(bands).round(5).tolist()
        if real := dream.real:
            view["real"] = {"score": real.score, "ended": real.ended}
            if not real.ended:
                picture = real.picture()
                game = {} if picture is None else {"game": _data_url(picture, "JPEG")}
                view["real"] = {"score": real.score, "ended": False} | _shown(real.seen) | game
        return view


def _names(codec: ObservationCodec) -> list[str]:
    return [
        f"{'.'.join(map(str, path)) or 'observation'}[{at}]"
        for path, (column, place, _) in codec.places.items()
        if column == "vector"
        for at in range(place.stop - place.start)
    ]


def _numbers(values: object) -> list[float]:
    return np.nan_to_num(np.asarray(values, float)).ravel().tolist()


def _shown(seen: Columns) -> Message:
    shown: Message = (
        {"numbers": _numbers(seen["vector"][0, :_MOST_PLOTS])} if "vector" in seen else {}
    )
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
