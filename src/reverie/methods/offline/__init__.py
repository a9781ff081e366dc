"""Learning from logs alone: `clone`, `offline`, and the estimate of any agent's return."""
