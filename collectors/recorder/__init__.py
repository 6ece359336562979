"""The process that samples a node and copies a run's spool to its recording."""

RECORDER_MODULE = "collectors.recorder.daemon"  # What to run with `python -m` to start one.
