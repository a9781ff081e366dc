"""Whatever a user's network or reward does, its graph does the same or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pins
import pytest
from jax import lax
from typer.testing import CliRunner

import reverie
from reverie.cli import app
from reverie.export import agent_graph, translation
from reverie.export.onnx_graph import Port, convert
from reverie.export.writing import export

TABLE = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)


def wild(x):
    """An index that is often out of range."""
    return (x[0] * 6).astype(int)


def scanned(x):
    def step(carry, row):
        return jnp.tanh(carry + row * x), (carry.sum(), row[0] > carry[0])

    last, (sums, above) = lax.scan(step, x, TABLE, reverse=True)
    return last + sums + above


def nested(x):
    def step(at, carry):
        return lax.cond(carry[at] > 0, halved, lambda carry: carry.at[at].set(1.5), carry)

    def halved(carry):
        return lax.while_loop(
            lambda carry: jnp.abs(carry).sum() > 1, lambda carry: carry / 2, carry
        )

    return lax.fori_loop(0, 4, step, x)


RIGHT = {
    "scan": scanned,
    "fori_loop": lambda x: lax.fori_loop(0, 5, lambda at, carry: 0.9 * carry + at * x, x),
    "varying loop": lambda x: lax.fori_loop(0, jnp.argmax(x), lambda at, carry: carry + x[at], x),
    "loops in branches in a loop": nested,
    "switch": lambda x: lax.switch(wild(x), [jnp.sin, jnp.cos, jnp.tanh], x),
    "looking up": lambda x: x[jnp.argmax(x)] + x[wild(x)] + jnp.asarray(TABLE)[jnp.argmin(x)],
    "filling in": lambda x: jnp.take(x, wild(x) + np.arange(6), fill_value=7),
    "slices": lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, [wild(x)], [3]), [2]),
    "writing": lambda x: x.at[wild(x)].set(9).at[np.array([1, 1, 4])].add(x[:3]),
    "halves": lambda x: lax.round(jnp.floor(4 * x) / 2) + 10 * jnp.round(jnp.floor(4 * x) / 2),
    "whole numbers": lambda x: x % 0.7 + (9 * x).astype(int) // 4 + (9 * x).astype(int) % -4,
    "reductions": lambda x: jnp.cumsum(x) + x.sum(()) + x.min() * x.prod() + (x > -1).all(),
    "functions": lambda x: jax.nn.gelu(x, False) + jnp.arctan2(x, x[::-1]) + jnp.abs(x) ** 1.5,
    "fixed noise": lambda x: jax.checkpoint(jnp.sin)(x * jax.random.normal(jax.random.key(0), 6)),
}
UNLIKE_WITHOUT_VMAP = "loops in branches in a loop", "switch", "slices"
REFUSED = {
    "sort": jnp.sort,
    "conv_general_dilated": lambda x: jnp.convolve(x, TABLE[0], "same"),
    "custom_linear_solve": lambda x: jnp.linalg.solve(TABLE, x),
    "scatter": lambda x: x.at[1].apply(jnp.sin),
    "bfloat16": lambda x: jnp.sin(x.astype(jnp.bfloat16)),
    "random_seed": lambda x: jax.random.normal(jax.random.key(wild(x)), 6),
    "pure_callback": lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((6,), x.dtype), x),
}


def graph_of(function, shape):
    single = np.dtype(np.float32)
    return convert(lambda x: [function(x)], [Port("x", shape, single)], [Port("y", shape, single)])


@pytest.mark.parametrize(
    ("name", "shape"),
    [*((name, (2, 6)) for name in RIGHT), *((name, (6,)) for name in UNLIKE_WITHOUT_VMAP)],
)
def test_the_graph_computes_the_same(name, shape):
    """A network runs under `vmap`, and a reward does not."""
    function = jax.jit(jax.vmap(RIGHT[name]) if len(shape) > 1 else RIGHT[name])
    graph = graph_of(function, shape)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for x in np.random.default_rng(0).standard_normal((30, *shape), np.float32):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], function(x), atol=1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused_by_name(name):
    with pytest.raises(reverie.InputError, match=name):
        graph_of(REFUSED[name], (6,))


REWARDS = """
import jax, jax.numpy as jnp

def looped(obs, action, next_obs, goal):
    return jax.lax.fori_loop(0, 5, lambda at, total: total + 1 + 0 * obs[:, 0], 0 * obs[:, 0])

def ranked(obs, action, next_obs, goal):
    return jnp.sort(next_obs)[:, 0]

def bitwise(obs, action, next_obs, goal):
    return next_obs[:, 0].astype(int) & 3
"""


@pytest.mark.parametrize(
    ("reward", "reason"), [("looped", None), ("ranked", "sort on"), ("bitwise", "and_")]
)
def test_a_reward_is_exported_whole_or_leaves_no_file(reward, reason, tmp_path):
    (tmp_path / "rewards.py").write_text(REWARDS)
    out, named = tmp_path / "out/model.onnx", f"reward.function={tmp_path}/rewards.py:{reward}"
    words = ["export", f"{pins.STORED}/0.1.0/mpc", "--model", f"--out={out}", "--set", named]
    if reason:
        with pytest.raises(reverie.InputError, match=reason):
            CliRunner().invoke(app, words, catch_exceptions=False)
        assert not list(out.parent.iterdir())
        return
    CliRunner().invoke(app, words, catch_exceptions=False)
    feed = {"observation": np.float32([1, 0, 0]), "action": np.float32([0])}
    assert onnxruntime.InferenceSession(out).run(["reward"], feed) == [5]


@pytest.mark.parametrize(("name", "model"), [("ppo", False), ("mpc", True)])
def test_a_graph_with_a_wrong_operator_is_not_handed_out(name, model, tmp_path, monkeypatch):
    monkeypatch.setitem(translation._ELEMENTWISE, "div", "Mul")
    monkeypatch.setitem(translation._ELEMENTWISE, "tanh", "Sigmoid")
    (out := tmp_path / "agent.onnx").write_text("an earlier export")
    with pytest.raises(reverie.InputError, match=r"differs from it in \d+ of 24"):
        export(pins.STORED / "0.1.0" / name, out, model=model)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier export"]


def test_nor_is_one_that_prepares_its_observations_otherwise(tmp_path, monkeypatch):
    encoded = agent_graph._encoded
    monkeypatch.setattr(
        agent_graph, "_encoded", lambda *given: {"vector": encoded(*given)["vector"] + 0.1}
    )
    with pytest.raises(reverie.InputError, match="action holds"):
        export(pins.STORED / "0.1.0/es", tmp_path / "agent.onnx")
