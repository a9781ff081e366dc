"""`sac`: a soft actor and two critics that learn from a replay buffer."""
