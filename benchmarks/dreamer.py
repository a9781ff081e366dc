"""An update of `dreamer` and an imagined step on one core, beside the same networks in PyTorch.

python benchmarks/dreamer.py [PRESET [ENV]]
"""

import contextlib
import sys
import tempfile
import time

import jax
import numpy as np
import torch
import turns
from dreamer_peer import Peer
from harness import built

from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import Sampler
from reverie.engines.inline import InlineEngine
from reverie.methods.dreamer.behaviour_update import Draws, Imagination, train_behaviour
from reverie.methods.dreamer.model_update import train_model

ROWS, STEPS = 64, 500


def matmul_peak() -> float:
    """FLOP/s of the best of JAX and PyTorch, on large square matrices."""
    square, product, seconds = np.ones((1024, 1024), np.float32), jax.jit(lambda x: x @ x), []
    on_jax, on_torch = jax.device_put(square), torch.from_numpy(square)
    for multiply in [lambda: product(on_jax).block_until_ready(), lambda: on_torch @ on_torch] * 9:
        began = time.perf_counter()
        multiply()
        seconds.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(seconds)


def main(preset: str = "doom-dreamer", env: str = "") -> None:
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    method = built(preset, {"env.id": env} if env else {}, InlineEngine())
    method.context.store.folder.mkdir(parents=True)
    state, random = method.init(), np.random.default_rng(0)
    for iteration in 1, 2:
        state, _ = method.step(state, iteration)
    sampler = Sampler(ReplayBuffer(method.context.store, state["replay"]))
    config, policy, state = method.config, method.policy, state["learner"]
    jobs = method.learner.jobs(state, sampler, [random, random])
    model_job, behaviour_job = (job.args[-1] for job in jobs)
    peer, rssm = Peer(policy, config, model_job, behaviour_job), policy.model.rssm

    def update() -> int:
        train_model(policy.model, config, model_job)
        train_behaviour(policy, config, behaviour_job)
        return config.updates

    def imagining(rows: int) -> dict[str, turns.Work]:
        imagination = Imagination(policy, config.imagination)
        rollout, shape = jax.jit(imagination.rollout), (config.imagination.horizon, rows)
        noise = np.ones((*shape, policy.actions.size), np.float32)
        draws = Draws(rssm.blank(rows), np.ones((*shape, rssm.z_size)), noise)
        actor = state["behaviour"]["train_state"]["weights"]["actor"]
        given = jax.device_put((actor, behaviour_job.model.rssm, draws, noise))
        count = STEPS // shape[0]

        def ours() -> int:
            for _ in range(count):
                jax.block_until_ready(rollout(*given))
            return count * shape[0] * rows

        def theirs() -> int:
            with torch.no_grad():
                for _ in range(count):
                    peer.rollout(*map(torch.from_numpy, rssm.blank(rows)))
            return count * shape[0] * rows

        return {f"imagined steps, {rows} at once": ours, f"PyTorch's, {rows} at once": theirs}

    rivals = {"updates": update, "PyTorch's updates": peer.updates} | imagining(ROWS) | imagining(1)
    names = list(rivals)
    rates = turns.race(rivals, list(zip(names[::2], names[1::2], strict=True)))
    flops, peak = peer.flops(), matmul_peak()
    print(
        f"An update has {flops / 1e9:.2f} GFLOP of matrix products. It runs at "
        f"{flops * rates['updates'] / peak:.0%} of this core's peak of {peak / 1e9:.0f} GFLOP/s."
    )


if __name__ == "__main__":
    turns.use_a_workers_settings()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(*sys.argv[1:])
