"""Off-policy control of continuous actions: `sac`, and `tdmpc`, which plans beside it."""
