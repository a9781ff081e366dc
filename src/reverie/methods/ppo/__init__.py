"""Proximal policy optimisation (Schulman et al., 2017), for one agent or several.

To read it: `losses` has the objective, `update` the epochs of gradient steps on one segment, and
`method` the iteration, which collects a segment and learns from it.
"""
