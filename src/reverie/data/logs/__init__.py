"""A robot's own logs, which `data` names: CSV files, .npz files and Minari data sets."""
