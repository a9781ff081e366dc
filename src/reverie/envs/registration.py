"""What Reverie knows of some environments beyond their ids. Code is named by import strings."""

from typing import NamedTuple

ActionName = str | tuple[str, str]
"""The name of a choice or a range, or the names of a range's two directions, the lower first."""


class EnvSupport(NamedTuple):
    module: str = ""  # to import first, since it registers the id
    install: str = ""  # what pip needs for that module
    register: str = ""  # a function to call, if importing it is not enough
    make: str = ""  # a function of the keywords, in place of `gymnasium.make`
    vec_env: str = ""  # a faster `VecEnv` than one of plain copies, made from the `EnvFactory`
    # A function of the keywords and the metrics' names. It lists the agents to score beside the
    # user's, each as its name, its bundle and the metrics to show.
    baselines: str = ""
    # For `play`, which may have no copy of it to ask.
    fps: float = 0
    goal: str = ""
    action_names: tuple[ActionName, ...] = ()
    observation_names: tuple[str, ...] = ()


_MOUNTAIN_CAR = EnvSupport(
    goal="Rock the car back and forth to reach the flag.",
    observation_names=("position", "velocity"),
)
_BY_PREFIX = {
    "CarRacing-": EnvSupport(
        fps=50,
        goal="Drive round the track: each new piece of road pays, and time costs.",
        action_names=(("steer left", "steer right"), "gas", "brake"),
    ),
    "CartPole-": EnvSupport(
        goal="Move the cart to keep the pole upright.",
        action_names=("LEFT", "RIGHT"),
        observation_names=("cart position", "cart velocity", "pole angle", "angular velocity"),
    ),
    "Pendulum-": EnvSupport(
        goal="Swing the pendulum up, and hold it there.",
        action_names=(("clockwise", "anticlockwise"),),
        observation_names=("cos(angle)", "sin(angle)", "angular velocity"),
    ),
    "MountainCar-": _MOUNTAIN_CAR._replace(action_names=("LEFT", "NOOP", "RIGHT")),
    "MountainCarContinuous-": _MOUNTAIN_CAR._replace(action_names=(("left", "right"),)),
    "ALE/": EnvSupport("ale_py", ".[atari]", vec_env="reverie.envs.vector.atari:AtariVecEnv"),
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
        (
            *("PointMaze_", "AntMaze_", "FetchReach", "FetchPush", "FetchSlide", "FetchPickAnd"),
            *("HandReach", "HandManipulate", "AdroitHand", "FrankaKitchen"),
        ),
        EnvSupport("gymnasium_robotics", "gymnasium-robotics"),
    ),
}


def register(prefix: str, support: EnvSupport) -> None:
    _BY_PREFIX[prefix] = support


def support_for(env_id: str) -> EnvSupport:
    matches = (support for prefix, support in _BY_PREFIX.items() if env_id.startswith(prefix))
    return next(matches, EnvSupport())
