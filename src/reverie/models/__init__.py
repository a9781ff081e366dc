"""Learned models of an environment, behind one protocol."""
