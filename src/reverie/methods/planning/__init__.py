"""Planning in a learned model, on which `mpc`, `tdmpc` and `famle` are built."""
