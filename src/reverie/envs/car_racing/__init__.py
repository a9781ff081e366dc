"""Gymnasium's CarRacing-v3 (by Oleg Klimov), simulated and drawn in Numba.

Nothing here is compiled with fast-math, so results do not depend on what the compiler inlines.
"""
