"""Evolving a whole network, with no gradients and no model of the world."""
