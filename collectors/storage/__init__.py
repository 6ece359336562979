"""The files that a node writes: the spool and the recording."""
