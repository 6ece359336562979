"""Says why a resource is slow. Each module tries its `RULES` in order, and the first wins."""
