"""Says why a training run is slow. `step` and `phase` are the whole Python API."""

from telemetry.marks import phase, step

__all__ = ["phase", "step"]
