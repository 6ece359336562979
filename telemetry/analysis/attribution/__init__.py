"""Divides the time among the resources. Each kind of evidence gives one `Attribution`."""
