"""`dreamer`: a recurrent latent model, with an actor and a critic that learn in imagination."""
