"""Training jobs for the probe's tests. Only `host.py` imports them, in a process of its own."""

STEPS = 4
PAUSE = 0.05  # Seconds that a job sleeps in the phase under test.
MOST_OF_A_PAUSE = 0.9 * PAUSE
WEIGHT_BYTES = (8 * 8 + 8) * 4  # Of the model that the jobs train.
KERNEL = 0.02  # Seconds that a GPU takes for one unit of a job's work.
EXCHANGED_BYTES = 1 << 20
LONG_RUN, SLOW_STEP = 32, 22  # On a GPU, neither that step nor the second after it is timed.
SHORT_RUN = 3000
# The step that is slow in each phase. None is timed, unless over half of all steps are.
SHORT_RUN_EVENTS = {"data": 1003, "checkpoint": 1503, "evaluation": 2003, "other": 2503}
