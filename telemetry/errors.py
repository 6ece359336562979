"""The one exception that front ends show as a message instead of a traceback."""


class TelemetryError(Exception):
    """Says what happened, to which file or host, and what to do next."""
