"""Every text format that is recognized by its content. docs/import.md says how to add one."""

from telemetry.importers.general.text_lines import TextLines
from telemetry.importers.reader import StepReader
from telemetry.importers.steps.caffe import Caffe
from telemetry.importers.steps.csv_rows import CsvRows
from telemetry.importers.steps.deepspeed import DeepSpeed
from telemetry.importers.steps.estimator import Estimator
from telemetry.importers.steps.hugectr import HugeCtr
from telemetry.importers.steps.hugging_face import HuggingFace
from telemetry.importers.steps.imagenet import ImageNet
from telemetry.importers.steps.json_array import JsonArray
from telemetry.importers.steps.json_lines import JsonLines
from telemetry.importers.steps.keras import Keras
from telemetry.importers.steps.megatron import Megatron
from telemetry.importers.steps.openseq2seq import OpenSeq2Seq
from telemetry.importers.steps.torchtitan import TorchTitan

STEP_READERS: tuple[type[StepReader], ...] = (
    Caffe,
    CsvRows,
    DeepSpeed,
    Estimator,
    HugeCtr,
    HuggingFace,  # And tqdm by itself.
    ImageNet,
    JsonArray,
    JsonLines,
    Keras,
    Megatron,
    OpenSeq2Seq,
    TorchTitan,
    TextLines,
)
