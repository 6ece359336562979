"""Models a step, and predicts what a change would do to it."""
