"""Gymnasium's CarRacing-v3 (by Oleg Klimov), simulated and drawn in Numba.

Nothing here is compiled with fast-math, so results do not depend on what the compiler inlines.
"""

from numba import njit

# For functions that allocate nothing: counting references to their arrays would be pure cost.
kernel = njit(error_model="numpy", _nrt=False)
