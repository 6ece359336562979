"""Collectors on other hosts, over SSH. `node` runs there, and the rest on the user's machine."""
