"""Where runs are kept. Every store gives the same `Run`."""
