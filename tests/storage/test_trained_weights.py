"""Neither damage, nor resuming, nor extending a run destroys what it has trained."""

import shutil

import pytest
from helpers import TOYS, snapshot, table
from tiny import tiny

import reverie

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.xdist_group("every method")]


def train(method, out, **changes):
    settings = tiny(method) | {"env.max_steps": 10, "eval.episodes": 8}
    return reverie.train(method, env=f"{TOYS}:Magnified", out=out, settings=settings | changes)


def agents(folder):
    return {path.read_bytes() for path in folder.glob("agents/*")}


def cut_early_shard(folder):
    path = min(folder.glob("episodes/*"))
    path.write_bytes(path.read_bytes()[:-1])


def delete_episodes(folder):
    shutil.rmtree(folder / "episodes")


@pytest.mark.parametrize("method", ["sac", "tdmpc", "dreamer", "mpc", "famle", "dream"])
def test_a_run_that_loses_episodes_goes_on_from_its_weights_or_is_left_alone(
    method, tmp_path, caplog
):
    first = train(method, tmp_path / "first")
    agent = (first.path / "agent.safetensors").read_bytes()
    for damage in cut_early_shard, delete_episodes:
        damage(folder := shutil.copytree(first.path, tmp_path / damage.__name__))
        before = snapshot(folder)
        caplog.clear()
        if method == "dream" or (method, damage) == ("famle", delete_episodes):
            with pytest.raises(reverie.InputError, match="Nothing has been changed"):
                train(method, folder, iterations=first.iteration + 3)
            assert snapshot(folder) == before
            continue
        assert train(method, folder).real_steps == first.real_steps
        assert (folder / "agent.safetensors").read_bytes() == agent
        run = train(method, folder, iterations=first.iteration + 3)
        assert "goes on from its weights, but is not exact" in caplog.text
        assert run.metrics[: first.iteration] == first.metrics
        if method != "famle":  # which has stopped playing
            assert run.metrics[first.iteration]["score"] > -4  # standing still earns -8
        assert run.score >= first.score
        assert agent in agents(folder)


@pytest.mark.parametrize("lost", ["checkpoints", "checkpoints/*[1-9]*", "checkpoints/*/state*"])
def test_a_run_that_loses_its_checkpoints_is_not_begun_again_over_its_agent(lost, finished):
    for path in finished.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = snapshot(finished)
    with pytest.raises(reverie.InputError, match="its agent still loads"):
        reverie.train(finished, iterations=41)
    assert snapshot(finished) == before


def test_an_agent_that_is_newer_than_the_last_checkpoint_is_kept(tmp_path):
    train("es", tmp_path, iterations=1)
    run = train("es", tmp_path, iterations=6)
    agent = (tmp_path / "agent.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "checkpoints/000006")
    shutil.rmtree(tmp_path / "agents")
    assert train("es", tmp_path, iterations=2).score == run.score
    assert (tmp_path / "agent.safetensors").read_bytes() == agent


def test_a_damaged_agent_file_comes_back(finished):
    agent = (finished / "agent.safetensors").read_bytes()
    (finished / "agent.safetensors").write_bytes(agent[:-1])
    reverie.train(finished)
    assert (finished / "agent.safetensors").read_bytes() == agent


def test_extending_a_run_keeps_every_agent_that_it_has_handed_out(tmp_path):
    scores, handed_out = [], set()
    for iterations in range(1, 7):
        scores.append(train("es", tmp_path, iterations=iterations, **{"eval.every": 100}).score)
        handed_out.add((tmp_path / "agent.safetensors").read_bytes())
    rows = table(tmp_path, "tests")
    means = [float(row["mean"]) for row in rows]
    assert [int(row["iteration"]) for row in rows] == [1, 2, 3, 4, 5, 6]
    assert means != sorted(means)  # so some later agent is worse
    assert scores == [max(means[:end]) for end in range(1, 7)]
    assert agents(tmp_path) == handed_out
    first = reverie.evaluate(f"{tmp_path}@1", env=f"{TOYS}:Magnified", episodes=8, seed=100_000)
    assert first.mean == pytest.approx(scores[0], rel=1e-4)
