"""`dreamer`: a recurrent latent model, with an actor and a critic that learn in imagination.

To read it: `rssm` has the dynamics, `losses` the two objectives, `update` the gradient steps on
each, and `method` the iteration.
"""
