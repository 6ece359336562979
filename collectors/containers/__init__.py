"""Adds the probe to jobs in containers, and gets their steps back out."""
