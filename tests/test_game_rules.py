"""What is found out about games: who opposes whom, and when they end."""

import contextlib

from reverie.envs import survey
from reverie.envs.factory import EnvFactory
from reverie.envs.observation_settings import ObservationSettings
from reverie.envs.parallel_vec_env import open_vec_env


def test_each_player_draws_for_itself_so_a_symmetric_game_is_seen_to_be_opposed():
    name = "classic/rps-v2"
    with contextlib.closing(open_vec_env(EnvFactory(name))) as vec_env:
        assert survey.survey(vec_env, name, ObservationSettings(), False).rules.competitive
