"""HTML pages, built from what run folders hold. Nothing here plays an episode."""
