"""Finds a job that is already running, and records it from outside. It only ever reads."""
