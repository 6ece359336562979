"""One reader for each format that holds a node's counters."""
