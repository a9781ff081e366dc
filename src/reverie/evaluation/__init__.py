"""Playing finished agents: their scores, deployments and videos. Nothing here trains."""
