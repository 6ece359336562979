"""Trainers run the loop themselves, so they know their steps, evaluations and plans exactly.

Their own functions are wrapped. A callback of ours would show in the job's logs and checkpoints,
and would stop Keras from running ahead of the device.
"""
