"""The general reader, which infers what the fields of repeating lines or rows mean.

`shapes` names the numbers on a line of text. `inference` gives each field of a log's first rows
its meaning, and `rows` then turns every row into a record. docs/logs.md states the rules.
"""
