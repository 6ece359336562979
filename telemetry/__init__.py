"""Says why a training run is slow. These marks are the whole Python API."""

from telemetry.marks import experiment, phase, step

__all__ = ["experiment", "phase", "step"]
