"""What runs on a node: the sources, the recorder, the job wrapper and the in-job probe."""

VERSION = "0.1.0"
