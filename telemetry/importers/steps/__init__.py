"""One reader for each format that tells of steps."""
