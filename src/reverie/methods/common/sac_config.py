"""The settings of `sac`."""

from typing import Self

from pydantic import model_validator

from reverie.learning.off_policy_settings import ActorSettings, CriticSettings
from reverie.methods.common.online_config import OnlineConfig


class SACConfig(OnlineConfig):
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        self.actor.require_whole_groups("updates", self.updates)
        return self
