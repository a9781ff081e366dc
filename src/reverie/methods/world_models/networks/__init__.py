"""The vision model V and the memory M."""
