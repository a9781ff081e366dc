"""What a run keeps on disk. Every format carries a version, and none is a pickle."""
