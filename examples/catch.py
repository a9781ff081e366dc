"""Catch: a small pygame game, written the way such games usually are.

It draws on pygame's one display, takes its randomness from the global `random`, ignores the seed,
and hands out the same frame buffer every step. Reverie copes with all of that.

    reverie check --env examples/catch.py:Catch
    reverie train dreamer --set steps=10000 --env examples/catch.py:Catch
    reverie watch runs/dreamer-catch-Catch-seed0 --env examples/catch.py:Catch --dream
"""

import random

import gymnasium as gym
import numpy as np
import pygame

SIDE, BALLS = 64, 5


class Catch(gym.Env):
    """Move the paddle under each of five falling balls. A catch earns 1."""

    def __init__(self, fps: int = 0) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(3)  # left, stay, right
        self.screen = pygame.display.set_mode((SIDE, SIDE))
        self.frame = np.zeros((SIDE, SIDE, 3), np.uint8)
        self.clock, self.fps = pygame.time.Clock(), fps

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.paddle = pygame.Rect(24, SIDE - 6, 16, 6)
        self.balls_left = BALLS
        self.drop_ball()
        return self.draw(), {}

    def step(self, action: int) -> tuple:
        self.clock.tick(self.fps)  # 0 means no waiting
        self.paddle = self.paddle.move(6 * (int(action) - 1), 0).clamp((0, 0, SIDE, SIDE))
        self.ball.y += 6
        caught = self.ball.colliderect(self.paddle)
        if self.ball.bottom > self.paddle.top:
            self.balls_left -= 1
            self.drop_ball()
        return self.draw(), float(caught), self.balls_left == 0, False, {}

    def drop_ball(self) -> None:
        self.ball = pygame.Rect(random.randrange(SIDE - 8), 0, 8, 8)

    def draw(self) -> np.ndarray:
        self.screen.fill("midnightblue")
        pygame.draw.ellipse(self.screen, "gold", self.ball)
        pygame.draw.rect(self.screen, "white", self.paddle)
        self.frame[:] = pygame.surfarray.pixels3d(self.screen).swapaxes(0, 1)
        return self.frame
