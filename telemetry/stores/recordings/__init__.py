"""Reads the recordings that `telemetry run` and `telemetry watch` write."""
