"""`Run` in, `Diagnosis` out, with no clock, file or socket. Start reading at diagnose.py."""

from telemetry.analysis.diagnose import diagnose as diagnose
