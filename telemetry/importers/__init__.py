"""Readers of logs and captures.

Text readers also run on nodes, so they need only the standard library.
"""
