"""The node's long-lived collector. It reads its sources and the spool, and serves Prometheus."""

DEFAULT_PORT = 10950  # The exporters' own range, 9100 to 9999, is fully allocated.
