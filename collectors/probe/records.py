"""The layout of a steps file: one line of JSON, then fixed-size records of steps."""

from __future__ import annotations

FORMAT = 2
NOTES_SUFFIX = ".notes"  # Of the file beside a steps file.
LOST_INFIX = ".lost-"  # In the name of an empty file beside it, before the count of steps it lacks.
FAILURE_SUFFIX = ".failure"  # Of the file that a process leaves if it ends in an error.
TRACE_SUFFIX = ".trace.json"  # Of a profiler trace.
MAX_EXPERIMENTS = 1000  # A process that makes more models does so as part of one method.

PHASES = ("data", "compute", "communication", "optimizer", "checkpoint", "evaluation", "other")
DATA, COMPUTE, COMMUNICATION, OPTIMIZER, CHECKPOINT, EVALUATION, OTHER = range(len(PHASES))

# Names and `struct` codes, little-endian and unpadded. docs/recordings.md explains each.
FIELDS = (
    ("step", "I"),
    ("steps", "H"),
    ("end", "d"),
    *((phase, "f") for phase in PHASES),
    ("data_cpu", "f"),
    ("compute_cpu", "f"),
    ("other_cpu", "f"),
    ("starved", "f"),
    ("collectives", "I"),
    ("payload_bytes", "f"),
    ("gradient_bytes", "Q"),
    ("batches", "I"),
    ("workers", "B"),
    ("timed_steps", "B"),
    ("local_wait", "f"),
    ("sent_bytes", "f"),
    ("sent_gradient_bytes", "f"),
    ("untimed_bytes", "f"),
    ("blocking_bytes", "f"),
)
FIRST_PHASE_FIELD = FIELDS.index((PHASES[0], "f"))
LAYOUT = "<" + "".join(code for _, code in FIELDS)
