"""The settings of every method that can start from an agent, a controller or demonstrations."""

from typing import Any, ClassVar

from reverie.core import registry
from reverie.core.errors import InputError
from reverie.core.settings import Count, Settings, Share, Values, Whole, flatten
from reverie.core.user_code import is_controller
from reverie.methods.common.config import RunConfig

_TAUGHT, _TAUGHT_ON_HARDWARE = 5000, 1000  # decisions
_TAUGHT_SHARE = 0.2  # the most of `steps`


class StartAgentSettings(Settings):
    """Starting from a controller or an earlier agent."""

    agent: str | None = None
    """Any AGENT. One of this method gives its weights, and any other is a teacher."""
    noise: Share = 0.1
    """Added while it plays the warm-up: a deviation in half ranges, or a random choice's chance."""


class TeacherSettings(StartAgentSettings):
    """Starting from a controller or an earlier agent."""

    warm_up: Count = _TAUGHT
    """Decisions that a teacher plays."""


class DemonstrationSettings(Settings):
    """Learning from the logs in `data`, and from the warm-up of `start.agent`."""

    share: Share | None = 0.25
    """Their share of each batch. Unset: that of their steps among all."""
    pretraining: Whole = 2000
    """Updates on them alone, before the agent plays. In ppo: the first, of its critic alone."""
    fade: Whole = 15_000
    """Updates over which it stops imitating, while it scores as well. 0: it never imitates."""


class StartConfig(RunConfig):
    WARM_UP_KEY: ClassVar[str] = "start.warm_up"
    WITH_START: ClassVar[Values] = {}
    """The defaults that differ under `start.agent`."""

    start: StartAgentSettings = StartAgentSettings()

    @classmethod
    def inherited(cls, values: Values) -> Values:
        usual = super().inherited(values)
        if not isinstance(name := values.get("start.agent"), str):
            return usual
        warm_up: float = _TAUGHT_ON_HARDWARE if values.get("env.hardware") else _TAUGHT
        steps, repeat = values.get("steps"), values.get("action_repeat", 1)
        earlier = cls._of_earlier(name, str(values.get("method")).lower())
        if isinstance(steps, int | float) and isinstance(
            repeat := earlier.get("action_repeat", repeat), int
        ):
            warm_up = min(warm_up, max(_TAUGHT_SHARE * steps / max(repeat, 1), 1))
        return {**usual, cls.WARM_UP_KEY: int(warm_up), **cls.WITH_START, **earlier}

    @classmethod
    def _of_earlier(cls, name: str, method: str) -> dict[str, Any]:
        """The sizes of an agent of this method, and how it sees and acts."""
        if is_controller(name):
            return {}
        from reverie.agents import agent_file  # late, as they import JAX
        from reverie.agents.protocols import HasSizes

        try:
            bundle = agent_file.read(agent_file.locate(name)).bundle
        except InputError:  # the method will say what is wrong with it
            return {}
        policy, fit = bundle.policy, bundle.preprocessor
        if policy.kind not in registry.METHODS[method].policies or not isinstance(policy, HasSizes):
            return {}
        sizes = policy.sizes(bundle.parameters).items()
        return {
            **{key: size for key, size in sizes if key.partition(".")[0] in cls.model_fields},
            **flatten(fit.observations.settings.model_dump(mode="json"), "observation."),
            "action_repeat": fit.action_repeat,
        }
