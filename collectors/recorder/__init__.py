"""The process that samples a node and copies a run's spool to its recording."""
