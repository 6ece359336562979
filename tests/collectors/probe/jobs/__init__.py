"""Training jobs for the probe's tests. Only `host.py` imports them, in a process of its own."""

STEPS = 4
PAUSE = 0.05  # Seconds that a job sleeps in the phase under test.
MOST_OF_A_PAUSE = 0.9 * PAUSE
WEIGHT_BYTES = (8 * 8 + 8) * 4  # Of the model that the jobs train.
