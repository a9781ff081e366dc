"""Scores and videos of finished agents. Nothing here trains."""
