"""Playing episodes in real environments."""
