"""The records that pass between stores, analysis and front ends, such as `Run` and `Diagnosis`."""
