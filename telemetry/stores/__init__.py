"""Where runs are kept. Every store gives the same `Run`.

`recordings`, `imports`, `archives` and `prometheus` are the stores, and none imports another. What
they share lies beside them.
"""
