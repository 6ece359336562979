"""Stores runs that were made from logs and captures."""
