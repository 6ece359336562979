"""What `telemetry fleet` runs on a node. It is sent with each command, and needs no package."""
