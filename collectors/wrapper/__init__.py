"""Starts a job for `telemetry run`, with the probe in it and a recorder beside it."""
