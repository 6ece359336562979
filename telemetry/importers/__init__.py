"""Readers of logs and captures. They also run on nodes, so they need only the standard library."""
