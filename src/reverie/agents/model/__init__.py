"""A learned model of any kind, behind one protocol and in its user's terms."""
