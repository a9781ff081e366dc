"""Naming an environment, making it, and the wrappers that it may need."""
