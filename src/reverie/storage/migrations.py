"""Upgrades from each version of a format to the next. A released one never changes its result."""

import contextlib
import json
import re
from pathlib import Path

import gymnasium
import numpy as np

from reverie.core.arrays import Array, Tree
from reverie.core.errors import InputError
from reverie.core.settings import Values
from reverie.storage import files
from reverie.storage.formats import Format

_AGENT_1 = Format("agent", 1)
_RENAMED_AFTER_1 = {
    "env": {"stand_in": "train_id", "stand_in_kwargs": "train_kwargs"},
    "eval": {"most": "max_evals"},
    "memory": {"verdict_steps": "eval_horizon"},
    "model": {"judge": "reward_hidden"},
    "planner": {"wariness": "ood_penalty"},
    "ppo": {"decisions": "n_steps"},
}
_PPO_UNTIL_2 = {
    "averaging": 0.0,
    "eval.steps": "none",
    "policy.activation": "tanh",
    "policy.critic": "local",
    "ppo.advantage_floor": 0.0,
    "ppo.estimates": 1,
    "ppo.kl_weight": 0.0,
    "ppo.novelty": 0.0,
    "ppo.optimiser": "adam",
    "ppo.target_kl": "none",
    "ppo.usual_inputs": "none",
    "self_play.mode": "off",
}
_ONLINE_UNTIL_2 = {"eval.max_evals": "none", "collect.novelty": 0.0}
# What a key meant where a stored config lacks it, since it was unset or did not exist yet.
_DEFAULTS_UNTIL_2: dict[str, Values] = {
    "ppo": _PPO_UNTIL_2,
    "pbt": _PPO_UNTIL_2,
    "world-model": {"controller.parent_share": "none"},
    "dream": {
        **dict.fromkeys(("eval.max_evals", "eval.steps", "collect.decisions"), "none"),
        **dict.fromkeys(("vision.image_nats", "dream.max_steps", "dream.horizon"), "none"),
        **dict.fromkeys(("vision.optimiser", "memory.optimiser"), "adam"),
        "collect.patience": 0,
        "controller.strategy": "none",
        "dream.starts": 1000,
        "dream.first_share": 0.5,
    },
    "mpc": {"fit.beta": 0.0},
    "dreamer": _ONLINE_UNTIL_2,
    "sac": _ONLINE_UNTIL_2 | {"hindsight": 0.0},
    "tdmpc": _ONLINE_UNTIL_2 | {"hindsight": 0.0, "compare_actor": False, "fit.beta": 0.0},
}


def agent_from_1(agent: Tree, _: Path) -> Tree:
    kind, policy, learned = agent["kind"], agent["policy"], agent.get("learned")
    agent = _renamed(agent, interface="preprocessor", learned="carry")
    agent["preprocessor"] = {"team": None, **agent["preprocessor"], "readings": None}
    agent["env"] = json.dumps(_renamed(json.loads(agent["env"]), **_RENAMED_AFTER_1["env"]))
    agent["parameters"], agent["model"] = _weights(agent["parameters"]), _model(agent["model"])
    agent["carry"] = {} if learned is None else {"adaptation": _weights(learned)}
    env = json.loads(agent["env"])
    spec = gymnasium.registry.get(env["id"])
    limit = env.get("max_steps") or (spec and spec.max_episode_steps) or 2000
    agent["episodes"] = {"starts": {}, "step_limit": limit}
    if kind == "world-model":
        agent["policy"] = _renamed(policy, vision="vae", memory="rnn")
    elif kind == "planning":
        agent["policy"] = _renamed(policy, conduct="settings") | {
            "settings": _respelled(policy["conduct"]),
            "model": _renamed(policy["model"], judge="reward_hidden"),
        }
    return agent


def state_from_1(state: Tree, _: Path) -> Tree:
    if "shelf" in state:
        state = _renamed(state, shelf="replay", vision="vae", memory="rnn", acting="parameters")
        return state | {
            "parameters": _weights(state["parameters"]),
            "model": _model(state["model"]),
        }
    if "sums" in state:
        statistics = {part: _statistics(sums) for part, sums in state["sums"].items()}
        return _renamed(state, sums="statistics") | {"statistics": statistics}
    if "students" in state:
        return _learner(state)
    if "members" in state:
        return {
            "members": [
                member | {"state": _learner(member["state"])} for member in state["members"]
            ]
        }
    return _weights(state)


def manifest_from_1(manifest: Tree, path: Path) -> Tree:
    manifest = _renamed(
        manifest, checked="evaluated", checks="evaluations", check_seconds="eval_seconds"
    )
    manifest["config"] = _respelled(manifest["config"])
    manifest["code"] = _renamed(manifest["code"], **{"env.stand_in": "env.train_id"})
    manifest["platform"] = _renamed(manifest["platform"], CPU="CPU model")  # not LLVM's name of it
    # That digest covers the parameters' names. A damaged agent is reported by its own hash.
    with contextlib.suppress(InputError):
        old = files.unpack(_AGENT_1, path.with_name("agent.safetensors"), verify=True)["parameters"]
        if manifest["evaluated"] == files.digest(old):
            manifest["evaluated"] = files.digest(_weights(old))
    return manifest | {"preset": None, "readings": None}


def agent_from_2(agent: Tree, _: Path) -> Tree:
    if agent["kind"] == "actor-critic":
        for network in agent["policy"]["networks"]:
            network.setdefault("activation", "tanh")
    return agent | {"env": json.dumps(_unpooled(json.loads(agent["env"]))), "withheld": []}


def manifest_from_2(manifest: Tree, _: Path) -> Tree:
    return manifest | {"config": _config_from_2(manifest["config"])}


def config_file_from_1(config: Tree, _: Path) -> Tree:
    """A run's config.toml that gives no version may be from release 0.1.0 or 0.2.0."""
    if "pool_frames" in config.get("env", {}):  # a later file, whose first line was removed
        return _with_former_defaults(config)
    return _config_from_2(_respelled(config))


def metrics_row(row: Tree) -> Tree:
    """Rows have no version. Release 0.1.0 wrote `check/` for `eval/`, and 0.2.0 wrote both."""
    return {re.sub("^check/", "eval/", name): value for name, value in row.items()}


def _config_from_2(config: Tree) -> Tree:
    config = {key: value for key, value in config.items() if (key, value) != ("retries", 2)}
    env = _unpooled(config.get("env", {}))
    env |= {} if env.get("train_id") else {"train_kwargs": {}}  # they were not passed on
    return _with_logs_as_read(_with_former_defaults(config)) | {"env": env}


def _with_former_defaults(config: Tree) -> Tree:
    for key, value in _DEFAULTS_UNTIL_2.get(config.get("method"), {}).items():
        table, _, name = key.rpartition(".")
        (config.setdefault(table, {}) if table else config).setdefault(name, value)
    return config


def _with_logs_as_read(config: Tree) -> Tree:
    """No angle was looked for in logs, and in files no time, count, further flag or jump."""
    if not config.get("data"):
        return config
    if config["method"] in ("sac", "tdmpc", "dreamer"):  # nor were they imitated
        config = config | {"demonstrations": {"share": "none", "pretraining": 0, "fade": 0}}
    config = config | ({"find_angles": False} if config["method"] in ("mpc", "famle") else {})
    place = Path(config["data"])
    if not any(
        file.suffix.lower() in (".csv", ".tsv", ".npz") for file in [place, *place.glob("*")]
    ):
        return config
    columns = config.get("columns", {})
    columns |= dict.fromkeys(("time", "step", "truncated", "done"), "") | {"jumps": "keep"}
    for role, usual in ("observations", "obs*"), ("actions", "action*"):
        columns[role] = columns.get(role) or [usual]
    return config | {"columns": columns}


def state_from_2(state: Tree, path: Path) -> Tree:
    """The learner's part of an online method's state is set apart from the collector's."""
    if "shards" in state and "behaviour" in state:
        return state | {"behaviour": state_from_2(state["behaviour"], path)}
    if "members" in state:
        members = [each | {"state": _with_ends(each["state"])} for each in state["members"]]
        return state | {"members": members}
    if "networks" in state:
        return _with_ends(state)
    if "first_observations" not in state:
        return state
    outer = {"replay", "collectors", "first_observations", "average"} & state.keys()
    learner = {key: part for key, part in state.items() if key not in outer}
    learner = _renamed(learner, learner="networks")
    learner["statistics"] = _with_reward_statistics(dict(learner["statistics"]))
    if "model_statistics" in learner:
        learner["sac"] = {key: learner.pop(key) for key in ("networks", "statistics")}
    return {key: state[key] for key in outer} | {"learner": learner}


def _with_ends(learner: Tree) -> Tree:
    """PPO noted a termination in a flag of its own, and kept no statistics of rewards.

    Where its former bonus for novelty was still paid, the present one takes over.
    """
    if learner.pop("novelty", {"weight": 0})["weight"] < 1e-3:
        learner["exploration"] = None
    if not learner.pop("ends", False):
        return learner
    paid = {"count": 0.0, "mean": np.zeros(1), "variance": np.zeros(1)}
    rewards = {"paid": paid, "zeros": 0, "low": 0.0, "high": 0.0, "ends": True, "offset": True}
    return learner | {"networks": [net | {"rewards": rewards} for net in learner["networks"]]}


def _with_reward_statistics(old: Tree) -> Tree:
    """Rewards keep the unit that the networks were trained in."""
    if "reward_sizes" in old:
        low, high, count = old.pop("low"), old.pop("high"), old.pop("rewarded")
        unit = max(old.pop("reward_sizes") / max(count, 1), max(high, -low) / np.expm1(7))
        paid = {"count": float(count), "mean": np.zeros(1), "variance": np.full(1, unit**2)}
    else:
        paid = old.pop("reward")
        low, high = (paid["mean"] + np.array([-1, 1]) * np.sqrt(paid["variance"])).tolist()
    rewards = {"paid": paid, "zeros": 0, "low": low, "high": high, "offset": False}
    rewards["ends"] = old.pop("ends")
    return old | {"rewards": rewards}


def _unpooled(env: Tree) -> Tree:
    """Atari's frames were not pooled. The user's own code may be Atari too."""
    spec = gymnasium.registry.get(env.get("id") or "")
    names = f"{env.get('id')} {env.get('train_id')} {spec and spec.entry_point}"
    return env | ({"pool_frames": False} if re.search(r"^\S*:|ALE/|ale_py", names) else {})


def _renamed(table: Tree, **names: str) -> Tree:
    return {names.get(key, key): value for key, value in table.items()}


def _respelled(config: Tree) -> Tree:
    return config | {
        table: _renamed(config[table], **names)
        for table, names in _RENAMED_AFTER_1.items()
        if table in config
    }


def _weights(tree: Tree) -> Tree:
    """Rename throughout a tree in which no key is the user's."""
    if isinstance(tree, list):
        return [_weights(part) for part in tree]
    if not isinstance(tree, dict):
        return tree
    if "senses" in tree:
        tree = tree | {"senses": _renamed(tree["senses"], encoder="image")}
    names = {"senses": "encoder", "eyes": "encoder", "judge": "reward_head"}
    names |= {"learner": "train_state", "usual": "regulator", "rewarded": "has_reward"}
    return {names.get(key, key): _weights(part) for key, part in tree.items()}


def _model(model: Tree) -> Tree:
    return model and _renamed(model, vision="vae", memory="rnn")


def _statistics(sums: Array) -> Tree:
    """`sums` stacks the count, the sum and the sum of squares."""
    count = float(sums[0].max(initial=0))
    mean, squares = sums[1:] / (count or 1)
    return {"count": count, "mean": mean, "variance": np.maximum(squares - np.square(mean), 0)}


def _learner(state: Tree) -> Tree:
    networks = [
        _renamed(_weights(student), sums="statistics")
        | {"statistics": _statistics(student["sums"])}
        for student in state["students"]
    ]
    return {
        "networks": networks,
        "collectors": state["batons"] and [*map(_collector, state["batons"])],
    }


def _collector(baton: Tree) -> Tree:
    envs = baton["worlds"]
    if "openings" in envs:
        envs = _renamed(envs, openings="episodes") | {"rows": _renamed(envs["rows"], lane="slot")}
    return {key: baton[key] for key in ("seeds", "returns", "steps", "caps")} | {
        "envs": envs,
        "live": baton["alive"],
        "observations": _renamed(baton["seen"], seat="agent"),
        "carry": _renamed(baton["memory"], clock="rng"),
    }
