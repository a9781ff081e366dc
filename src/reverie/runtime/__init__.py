"""The process and its machine: signals, limits, progress, and counting steps."""
