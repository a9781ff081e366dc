"""Policies as pure steps, the `Agent` that wraps one, and the file that holds it."""

import os

# Else JAX takes three quarters of a GPU at its first use, and workers or the user may need it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
