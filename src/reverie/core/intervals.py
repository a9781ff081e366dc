"""Confidence intervals."""

import math

import scipy


def t_interval(std: float, count: int) -> float | None:
    """Half the width of a mean's 95% confidence interval, from the sample's deviation and size."""
    if count < 2:
        return None
    return float(scipy.special.stdtrit(count - 1, 0.975) * std) / math.sqrt(count)
