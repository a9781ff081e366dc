"""What a method is, and the parts from which more than one is built."""
