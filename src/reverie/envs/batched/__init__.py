"""Environments that come as a batch: Gymnasium's vector environments, EnvPool, and JAX."""
