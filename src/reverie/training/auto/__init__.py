"""Choosing a method for an environment and a budget."""
