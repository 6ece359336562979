"""The readers of captures of a node's counters."""

from telemetry.importers.counters.dstat import Dstat
from telemetry.importers.counters.nmon import Nmon
from telemetry.importers.counters.sar import Sar
from telemetry.importers.counters.smi_csv import SmiCsv
from telemetry.importers.counters.smi_dmon import SmiDmon
from telemetry.importers.counters.smi_table import SmiTable
from telemetry.importers.reader import CounterReader

COUNTER_READERS: tuple[type[CounterReader], ...] = (Dstat, Nmon, Sar, SmiCsv, SmiDmon, SmiTable)
