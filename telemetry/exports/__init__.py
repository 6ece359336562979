"""Writes a run to a spreadsheet or an experiment tracker, each in a file of its own."""
