"""The tests of every back end that Triton's interpreter does not run, each with its reason."""

NOT_INTERPRETED = {}
