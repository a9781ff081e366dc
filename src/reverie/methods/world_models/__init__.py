"""World Models (Ha and Schmidhuber, 2018): a vision model V, a memory M and a controller C."""
