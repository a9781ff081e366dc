"""The discount that a method takes when none is set."""


def usual_discount(decisions: float, ends: bool, sparse: bool = False) -> float:
    """It follows the decisions within the time limit, and whether any episode has terminated.

    With too short a horizon, a fall is a fair price for a little more speed, and a `sparse` reward
    is out of sight.
    """
    if sparse:
        return usual_discount(2.5 * decisions, True)
    return min(max(1 - 5 / decisions, 0.95), 0.995 if ends else 0.99)
