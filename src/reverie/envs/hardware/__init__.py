"""An environment of which there is only one, such as a robot."""
