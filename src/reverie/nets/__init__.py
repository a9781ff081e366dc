"""Networks as pure functions. Weights are nested dicts of arrays, so they store as they are."""
