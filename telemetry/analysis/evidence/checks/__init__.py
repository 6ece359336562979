"""The checks that validation.py runs. Each returns what is left, and the faults that it found."""
