"""Short plans in a learned model, beside the actor and the critics of `sac`."""
