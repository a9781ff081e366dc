"""Model-predictive control through a learned ensemble."""
