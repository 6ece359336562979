"""Stores runs that were made from imported files: logs, captures and ranks' steps."""
