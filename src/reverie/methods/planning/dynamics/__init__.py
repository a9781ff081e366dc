"""The model in which plans are made, and how it is fitted to transitions."""
