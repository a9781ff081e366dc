"""Videos of an agent, and of what its model imagines."""
