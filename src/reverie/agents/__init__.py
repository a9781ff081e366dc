"""Policies as pure steps, the `Agent` that wraps one, and the file that holds it."""
