"""A controller for Take Cover that never looks. Monsters aim where it is, so most shots miss."""

TICS = 96  # to cross the room
RIGHT, LEFT = 1, 2


class WallToWall:
    def __init__(self) -> None:
        self.tic = TICS // 2 - 4  # It begins in the middle, and has no speed to lose.

    def act(self, frame: object) -> int:
        self.tic += 1
        return LEFT if self.tic // TICS % 2 else RIGHT
