"""Configs as files: the shipped presets, the user's own TOML, and a config written back out."""
