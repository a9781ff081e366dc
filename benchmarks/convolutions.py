"""Frames a second in training the paper's VAE on one core: ours beside PyTorch's."""

import os
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from reverie.methods.world_models.config import VisionSettings
from reverie.methods.world_models.jobs import VAELoss
from reverie.methods.world_models.networks.vae import ConvVAE
from reverie.nets.optimiser import new_train_state, train_steps

BATCH, LATENTS, STEPS, TURNS = 100, 32, 5, 3
CHANNELS = (32, 64, 128, 256)


def ours(images: np.ndarray) -> Callable[[], object]:
    net = ConvVAE((64, 64), 3, LATENTS, CHANNELS)
    learner, loss = (
        new_train_state(net.init(np.random.default_rng(0))),
        VAELoss(net, VisionSettings(emphasis=0)),
    )
    batch = {"image": images, "noise": np.ones((BATCH, LATENTS), np.float32)}
    return lambda: train_steps(loss, learner, [batch] * STEPS, [1e-4] * STEPS)


def pytorch(images: np.ndarray) -> Callable[[], object]:
    down = zip((3, *CHANNELS), CHANNELS, strict=False)
    up = zip((1024, 128, 64, 32), (128, 64, 32, 3), (5, 5, 6, 6), strict=True)
    encoder = nn.Sequential(
        *(layer for a, b in down for layer in (nn.Conv2d(a, b, 4, 2), nn.ReLU()))
    )
    encoder.extend([nn.Flatten(), nn.Linear(1024, 2 * LATENTS)])
    decoder = nn.Sequential(nn.Linear(LATENTS, 1024), nn.Unflatten(1, (1024, 1, 1)))
    for a, b, kernel in up:
        decoder.extend([nn.ConvTranspose2d(a, b, kernel, 2), nn.Sigmoid() if b == 3 else nn.ReLU()])
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 1e-4)

    def train() -> None:
        for _ in range(STEPS):
            pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
            mean, log_variance = encoder(pixels).chunk(2, dim=1)
            decoded = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
            kl = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum()
            optimiser.zero_grad()
            ((decoded - pixels).square().sum() + kl).div(BATCH).backward()
            optimiser.step()

    return train


def rate(train: Callable[[], object]) -> float:
    began = time.perf_counter()
    train()
    return BATCH * STEPS / (time.perf_counter() - began)


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    images = np.random.default_rng(0).integers(256, size=(BATCH, 64, 64, 3), dtype=np.uint8)
    trainers = ours(images), pytorch(images)
    turns = [[rate(train) for train in trainers] for _ in range(TURNS + 1)][1:]  # one to warm up
    reverie, peer = map(statistics.median, zip(*turns, strict=True))
    print(f"Reverie {reverie:.0f} frames/s, PyTorch {peer:.0f}: {reverie / peer:.2f}x")


if __name__ == "__main__":
    main()
