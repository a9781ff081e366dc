"""Black-box optimisers. They maximise, and their state is a tree that is never changed in place."""
