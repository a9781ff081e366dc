"""What Reverie knows of some environments beyond their ids. Code is named by import strings."""

from typing import NamedTuple


class EnvSupport(NamedTuple):
    module: str = ""  # to import first, since it registers the id
    install: str = ""  # what pip needs for that module
    register: str = ""  # a function to call, if importing it is not enough
    make: str = ""  # a function of the keywords, in place of `gymnasium.make`
    vec_env: str = ""  # a faster `VecEnv` than one of plain copies, made from the `EnvFactory`
    # A function of the keywords and the metrics' names. It lists the agents to score beside the
    # user's, each as its name, its bundle and the metrics to show.
    baselines: str = ""
    fps: float = 0  # for `play`, which may have no copy of it to ask
    action_names: tuple[str, ...] = ()


_BY_PREFIX = {
    "CarRacing-": EnvSupport(fps=50, action_names=("steer", "gas", "brake")),
    "ALE/": EnvSupport("ale_py", ".[atari]", vec_env="reverie.envs.atari:AtariVecEnv"),
    "Vizdoom": EnvSupport("vizdoom.gymnasium_wrapper", ".[doom]"),
    "mpe/": EnvSupport("mpe2", ".[mpe]"),
    "MinAtar/": EnvSupport("minatar.gym", "minatar", "minatar.gym:register_envs"),
    "dm_control/": EnvSupport("shimmy", "shimmy[dm-control]"),
    **dict.fromkeys(["MiniGrid-", "BabyAI-"], EnvSupport("minigrid", "minigrid")),
    **dict.fromkeys(
        ["highway-", "merge-", "roundabout-", "parking-", "intersection-", "racetrack-"],
        EnvSupport("highway_env", "highway-env"),
    ),
    **dict.fromkeys(
        ["PointMaze_", "AntMaze_", "FetchReach", "FetchPush", "FetchSlide", "FetchPickAndPlace"],
        EnvSupport("gymnasium_robotics", "gymnasium-robotics"),
    ),
}


def register(prefix: str, support: EnvSupport) -> None:
    _BY_PREFIX[prefix] = support


def support_for(env_id: str) -> EnvSupport:
    return next((own for key, own in _BY_PREFIX.items() if env_id.startswith(key)), EnvSupport())
