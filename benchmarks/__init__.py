"""Measurements of speed. They are run by hand, and their figures are in docs/."""
