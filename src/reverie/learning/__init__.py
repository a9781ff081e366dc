"""What learners share: the replay buffer, returns, the critic's update, and fitting models."""
