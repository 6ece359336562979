"""Stores runs that were saved from Prometheus."""
