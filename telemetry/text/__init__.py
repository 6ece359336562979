"""Text that people read and type: reports, units, times and lists of hosts."""
