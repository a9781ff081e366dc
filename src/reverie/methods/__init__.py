"""The training methods. Families do not import each other."""
