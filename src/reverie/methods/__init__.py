"""The training methods. A family imports `common`, and never another family."""
