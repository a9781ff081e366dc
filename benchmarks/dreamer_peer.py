"""`dreamer`'s networks, losses, optimiser and batches in eager PyTorch, for timing only.

It has the same layer for each of ours, and leaves out the running statistics.
"""

import jax
import torch
from torch import Tensor
from torch.distributions import Normal, OneHotCategoricalStraightThrough, kl_divergence
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from reverie.methods.dreamer.model_update import ModelLoss, batches


def dense(layer: dict, rows: Tensor) -> Tensor:
    return torch.addmm(layer["bias"], rows.reshape(-1, len(layer["weights"])), layer["weights"])


def normed(rows: Tensor) -> Tensor:
    return functional.silu(functional.rms_norm(rows, rows.shape[-1:], eps=1e-4))


def mlp(layers: list, rows: Tensor, activate=normed) -> Tensor:
    for layer in layers[:-1]:
        rows = activate(dense(layer, rows))
    return dense(layers[-1], rows)


def patches(layers: list, rows: Tensor) -> Tensor:
    return mlp(layers, rows, lambda x: functional.leaky_relu(x, 0.1)).reshape(len(rows), -1)


def upright(weights: Tensor) -> Tensor:
    return weights.T if weights.ndim > 1 and len(weights) > max(512, weights.shape[1]) else weights


class Soap:
    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights
        self.moments = [[torch.zeros_like(upright(weight)) for _ in range(2)] for weight in weights]
        self.bases = {
            at: torch.eye(len(upright(weight)))
            for at, weight in enumerate(weights)
            if weight.ndim > 1
        }

    @torch.no_grad()
    def step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.weights, 100, foreach=True)
        for at, (weight, (mu, nu)) in enumerate(zip(self.weights, self.moments, strict=True)):
            basis, gradient, weight.grad = self.bases.get(at), upright(weight.grad), None
            gradient = gradient if basis is None else basis.T @ gradient
            way = mu.lerp_(gradient, 0.1) / nu.lerp_(gradient.square(), 0.01).sqrt().add_(1e-8)
            if basis is not None:
                way = basis @ functional.rms_norm(way, way.shape[1:], eps=1e-4)
            upright(weight).mul_(1 - 1e-6).sub_(way, alpha=1e-4)

    def renew_bases(self) -> None:
        for at, basis in self.bases.items():
            mu, nu = self.moments[at]
            turn = torch.linalg.eigh(mu @ mu.T + torch.eye(len(mu))).eigenvectors
            self.bases[at], self.moments[at] = basis @ turn, [turn.T @ mu, turn.T.square() @ nu]


class Peer:
    def __init__(self, policy, config, model_job, behaviour_job) -> None:
        self.model, self.layout, self.config, self.job = (
            policy.model,
            policy.actions,
            config,
            model_job,
        )
        self.nets, self.behaviour = jax.tree.map(
            lambda leaf: torch.tensor(leaf, requires_grad=True),
            (model_job.state["weights"], behaviour_job.behaviour["train_state"]["weights"]),
        )
        self.frozen = jax.tree.map(Tensor.detach, self.nets)
        self.optimisers = [Soap(jax.tree.leaves(tree)) for tree in (self.nets, self.behaviour)]

    def latents(self, logits: Tensor) -> OneHotCategoricalStraightThrough:
        classes = self.model.rssm.classes
        shares = 0.99 * logits.reshape(len(logits), -1, classes).softmax(-1) + 0.01 / classes
        return OneHotCategoricalStraightThrough(shares)

    def advance(self, rssm: dict, h: Tensor, z: Tensor, action: Tensor) -> Tensor:
        inputs = normed(dense(rssm["input"], torch.cat([z, action], 1)))
        reset, candidate, update = dense(rssm["gates"], torch.cat([inputs, h], 1)).chunk(3, 1)
        return torch.lerp(h, (reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid())

    def actor(self, features: Tensor):
        outputs, spread = mlp(self.behaviour["actor"], features.detach()).chunk(2, 1)
        if self.layout.kind == "range":
            return Normal(outputs, 0.1 + 0.9 * (spread + 1).sigmoid())
        return OneHotCategoricalStraightThrough(logits=outputs)

    def rollout(self, h: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        rssm, features, actions = self.frozen["rssm"], [torch.cat([h, z], 1)], []
        for _ in range(self.config.imagination.horizon):
            actions.append(self.actor(features[-1]).rsample())
            action = actions[-1].tanh() if self.layout.kind == "range" else actions[-1]
            h = self.advance(rssm, h, z, action)
            z = self.latents(mlp([rssm["prior_hidden"], rssm["prior"]], h)).rsample().flatten(1)
            features.append(torch.cat([h, z], 1))
        return torch.stack(features), torch.cat(actions)

    def model_loss(self, batch: dict) -> tuple[Tensor, Tensor, Tensor]:
        nets, rssm, seen, parts = self.nets, self.nets["rssm"], {}, []
        if "image" in batch:
            seen["image"] = torch.tensor(batch.pop("image")) / 64 - 2
            parts.append(patches(nets["encoder"]["image"], seen["image"]))
        batch = {key: torch.from_numpy(column) for key, column in batch.items()}
        if "vector" in batch:
            seen["vector"] = batch["vector"].sign() * batch["vector"].abs().log1p()
            parts.append(dense(nets["encoder"]["vector"], seen["vector"]))
        embeddings = dense(nets["encoder"]["output"], normed(sum(parts))).chunk(len(batch["first"]))
        h, z = map(torch.from_numpy, self.model.rssm.blank(len(embeddings[0])))
        steps = []
        for embedding, action, first in zip(
            embeddings, batch["action"], batch["first"], strict=True
        ):
            kept = 1 - first[:, None]
            h = self.advance(rssm, h * kept, z * kept, action * kept)
            logits = dense(
                rssm["posterior"], normed(dense(rssm["posterior_hidden"], h) + embedding)
            )
            z = self.latents(logits).rsample().flatten(1)
            steps.append((h, z, logits))
        h, z, logits = map(torch.cat, zip(*steps, strict=True))
        features = torch.cat([h, z], 1)
        stride = ModelLoss(self.model, self.config.model).stride

        def decoded(rows: Tensor) -> Tensor:
            return rows.reshape(*batch["first"].shape, -1)[::stride].flatten(0, 1)

        hidden = normed(dense(nets["decoder"]["hidden"], decoded(features)))
        outcome = mlp(nets["outcome"], h)
        prior = self.latents(mlp([rssm["prior_hidden"], rssm["prior"]], h))
        loss = kl_divergence(self.latents(logits), prior).sum(1).clamp(min=1).mean()
        for part, real in seen.items():
            layers = nets["decoder"][part] if part == "image" else [nets["decoder"][part]]
            loss += functional.mse_loss(patches(layers, hidden), decoded(real))
        loss += functional.cross_entropy(outcome[:, :-1], batch["reward"].flatten(0, 1))
        loss += functional.binary_cross_entropy_with_logits(
            outcome[:, -1], batch["terminated"].ravel()
        )
        return loss, h.detach(), z.detach()

    def behaviour_loss(self, h: Tensor, z: Tensor) -> Tensor:
        settings = self.config.imagination
        pathwise = self.layout.kind == "range" and settings.gradient == "dynamics"
        with torch.set_grad_enabled(pathwise):
            features, actions = self.rollout(h, z)
            h = features[..., : h.shape[1]]
            outcome = mlp(self.frozen["outcome"], h).reshape(*features.shape[:2], -1)
            rewards = outcome[..., :-1].softmax(-1) @ torch.linspace(-1, 1, outcome.shape[-1] - 1)
            discounts = settings.discount * (4 - outcome[..., -1]).sigmoid()
        values = mlp(self.behaviour["critic"], features.detach()).reshape(rewards.shape)
        critic = jax.tree.map(Tensor.detach, self.behaviour["critic"])
        ahead = mlp(critic, features).reshape(rewards.shape) if pathwise else values.detach()
        returns = [ahead[-1]]
        for time in range(settings.horizon, 0, -1):
            mixed = torch.lerp(ahead[time], returns[-1], settings.return_lambda)
            returns.append(rewards[time] + discounts[time] * mixed)
        gain, actor = torch.stack(returns[:0:-1]), self.actor(features[:-1])
        advantages = gain.detach() - values[:-1]
        if not pathwise:
            gain = advantages.detach().ravel() * actor.log_prob(actions).reshape(
                len(actions), -1
            ).sum(1)
        return advantages.square().mean() - gain.mean() - 0.02 * actor.entropy().mean()

    def update(self, batch: dict) -> None:
        loss, *states = self.model_loss(batch)
        starts = (part[: self.config.imagination.starts] for part in states)
        (loss + self.behaviour_loss(*starts)).backward()
        for optimiser in self.optimisers:
            optimiser.step()

    def updates(self) -> int:
        for batch in batches(self.model, self.job):
            self.update(batch)
        for optimiser in self.optimisers:
            optimiser.renew_bases()
        return self.config.updates

    def flops(self) -> int:
        with FlopCounterMode(display=False) as counter:
            self.update(next(batches(self.model, self.job)))
        return counter.get_total_flops()
