"""The agent that plans: the planner, FAMLE's adaptation around it, and its user's interface."""
