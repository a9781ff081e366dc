"""The training methods, a folder each."""
