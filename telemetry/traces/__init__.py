"""Reads PyTorch profiler traces. docs/traces.md has the method."""
