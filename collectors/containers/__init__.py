"""Jobs in containers: how the probe gets in, and how its steps get out."""
