"""What learners learn from: the replay buffer, its sampler, and the user's logs."""
