"""Turns an error into a message for the page, so that one bad run or store breaks nothing else."""

import logging

from telemetry.errors import TelemetryError


def describe_error(error: Exception) -> str:
    """Returns the message to show. An unexpected error is also logged with its traceback."""
    if isinstance(error, TelemetryError | OSError):
        text = str(error)
        return text[:1].upper() + text[1:] if text.startswith(("there ", "nothing ")) else text
    logging.getLogger("telemetry").error("This is a bug in telemetry.", exc_info=error)
    return f"A bug in telemetry got in the way ({type(error).__name__}). Its terminal has details."
