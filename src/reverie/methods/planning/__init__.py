"""Learning a model of the dynamics, and acting by planning through it."""
