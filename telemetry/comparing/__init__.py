"""Compares runs by the work that they do in a second, and says what differs between them."""
