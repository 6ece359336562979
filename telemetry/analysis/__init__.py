"""`Run` in, `Diagnosis` out, with no clock, file or socket. docs/method.md gives the reasoning."""

from telemetry.analysis.verdict import diagnose

__all__ = ["diagnose"]
