"""Examining an environment by random play, before anything trains in it."""
