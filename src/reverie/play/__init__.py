"""`reverie play`: a page on which a person acts inside an agent's model."""
