"""Proximal policy optimisation, for one agent or several, alone or in a population."""
