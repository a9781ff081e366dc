"""A window that shows the raw RGB frames arriving on standard input.

It is a process of its own, because a game may need pygame's one display for itself.
Arguments: width, height, frames a second.
"""

import os
import sys

import pygame

_SMALLEST_WIDTH = 480
_HEADLESS = ("dummy", "offscreen")


def main(width: int, height: int, fps: float, driver_was_chosen: bool) -> None:
    pygame.display.init()
    if pygame.display.get_driver() in _HEADLESS and not driver_was_chosen:
        sys.exit(1)
    zoom = max(_SMALLEST_WIDTH // width, 1)
    screen, clock = pygame.display.set_mode((zoom * width, zoom * height)), pygame.time.Clock()
    pygame.display.set_caption("Reverie")
    size = 3 * width * height
    while len(data := sys.stdin.buffer.read(size)) == size and not pygame.event.get(pygame.QUIT):
        frame = pygame.image.frombytes(data, (width, height), "RGB")
        screen.blit(pygame.transform.scale(frame, screen.get_size()), (0, 0))
        pygame.display.flip()
        clock.tick(fps)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), "SDL_VIDEODRIVER" in os.environ)
