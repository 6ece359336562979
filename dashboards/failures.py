"""Whatever goes wrong with one run or one store becomes a sentence, and the rest goes on."""

import logging

from telemetry.errors import TelemetryError


def described(error: Exception) -> str:
    if isinstance(error, TelemetryError | OSError):
        text = str(error)
        return text[:1].upper() + text[1:] if text.startswith(("there ", "nothing ")) else text
    logging.getLogger("telemetry").error("This is a bug in telemetry.", exc_info=error)
    return f"A bug in telemetry got in the way ({type(error).__name__}). Its terminal has details."
