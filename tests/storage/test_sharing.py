"""What people share holds no secret. All the secrets here are made up."""

import shutil

import pytest
from helpers import TASKS

import reverie
from reverie.envs import keywords
from reverie.reporting.report import report
from reverie.storage.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("inline")

PAID = f"{TASKS}/task_toys.py:Paid"
SECRETS = {
    "env.kwargs.api_token": "made-up-token",
    "env.kwargs.db.password": "made-up-password",
    "env.kwargs.feeds": [{"at": "https://me:made-up-login@localhost/feed"}],
    "env.kwargs.headers": {"X-made-up-name": "made-up-header"},
    "env.kwargs.pin": 7351,
    "network.kwargs.token": "made-up-hub-token",
}
NETWORK = """
import jax
def init(key, observation, token, width):
    assert token == "made-up-hub-token"
    return jax.random.normal(key, (2, width))
def apply(weights, observation):
    return observation["vector"] @ weights
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    settings = SECRETS | {"env.kwargs.pay": 2.5, "env.kwargs.locked": True}
    settings |= {"env.train_kwargs.mirror": "ftp://localhost/?sig=made-up-signature"}
    settings |= {"network.file": f"{tmp_path}/net.py", "network.kwargs.width": 2}
    settings |= {"notes": "From https://me:made-up-note@localhost", "eval.episodes": 1}
    settings |= {"search.population": 4}
    return reverie.train("es", env=PAID, out=tmp_path / "run", iterations=1, settings=settings)


def test_agent_files_hold_the_names_alone_and_a_run_gives_the_values_back(run, tmp_path):
    for path in run.path.rglob("*.safetensors"):
        assert b"made-up" not in path.read_bytes()
        assert b'pin\\":' not in path.read_bytes()
    named = {"network.file": f"{tmp_path}/net.py"}
    for agent in run, f"{run.path}@last":
        assert reverie.evaluate(agent, env=PAID, episodes=1, settings=named).mean == 2.5
    assert reverie.train(run, iterations=2).iteration == 2

    alone = shutil.copy(run.path / "agent.safetensors", tmp_path)
    with pytest.raises(reverie.InputError, match=r"network\.kwargs\.token=VALUE"):
        reverie.evaluate(alone, env=PAID, settings=named)
    named["network.kwargs.token"] = SECRETS["network.kwargs.token"]
    with pytest.raises(reverie.InputError, match=r"env\.kwargs\.db\.password=VALUE"):
        reverie.evaluate(alone, env=PAID, settings=named)
    assert reverie.evaluate(alone, env=PAID, episodes=1, settings=named | SECRETS).mean == 2.5


def test_pages_and_tables_hold_no_secret_and_still_tell_runs_apart(run, tmp_path):
    RunFolder(run.path).warnings.replace("report", ["KeyError: made-up-token is out of date"])
    other = shutil.copytree(run.path, tmp_path / "other") / "config.toml"
    other.write_text(other.read_text().replace("made-up-token", "made-up-second"))
    both = report([run.path, other.parent], tmp_path / "both.html", tmp_path / "both.csv")
    for path in report([run.path]), both, tmp_path / "both.csv":
        assert "made-up" not in path.read_text()
        assert "api_token" in path.read_text()
    assert "pay = 2.5" in (run.path / "report.html").read_text()
    assert len((tmp_path / "both.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize(
    ("key", "value", "harmless"),
    [("apiKey", 1234, False), ("pass_reward", 2, True), ("use_key", True, True)],
)
def test_a_number_is_a_secret_only_if_its_name_says_so(key, value, harmless):
    assert keywords.is_harmless(key, value) == harmless
