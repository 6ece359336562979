"""Many experiments under one name, as in `sweep/1` and `sweep/2`, and what they add up to."""
