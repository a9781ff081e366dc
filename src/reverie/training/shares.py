"""The largest shares of `steps` that go to anything but training."""

CHOICE = 0.08  # of a method, by `auto`
FIRST_LOOK = 0.05
PREVIEW = 0.01
EVALUATION = 0.1  # each of them
BASELINE = 0.1  # for the report, if it has one
UNSPENT = 0.05  # where more is left, the last iteration is shortened to take it

TRAINING = 0.75
"""What those before training and the closing evaluation are sure to leave."""
