"""Meta-learning a model that adapts to faults."""
