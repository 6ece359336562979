"""Tells whether a stored run has changed, and keeps large runs in reduced form."""
