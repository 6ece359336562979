"""`make snapshots`: accepts the present diagnoses. Read the diff before you commit it."""

from tests.snapshots import diagnoses
from tests.testbed import kept

for name in kept.names():
    diagnoses.accept(name)
