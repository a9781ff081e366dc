"""Sharks that hunt breeding fish, after Ritz et al. (ALIFE 2020 and 2021).

`rules` holds the settings, `physics` the compiled step, `senses` what a shark observes, and `tank`
many worlds at once. `env` gives that the standard interfaces, and `drawing` its picture.
"""
