"""The one loop that trains every method: budget, progress, evaluation, checkpoints, resuming."""
