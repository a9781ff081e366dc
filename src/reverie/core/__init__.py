"""What every layer uses: errors, settings, seeds, the registry and the user's code."""
