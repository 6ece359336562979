"""Loaders of other libraries, each for real."""

import pytest

from tests import offline_ray

from .jobs import MOST_OF_A_PAUSE, PAUSE, STEPS
from .launch import run_source, step_files

SOURCES = {
    "datasets": """
        import datasets
        with open("rows.txt", "w") as file:
            file.write("row\\n" * STEPS)
        from datasets.packaged_modules.text.text import Text
        text = Text(data_files="rows.txt", cache_dir="cache")
        source = text.as_streaming_dataset("train").map(slowly)
    """,
    "grain": """
        import grain
        rows = grain.MapDataset.range(STEPS).map(slowly)
        source = rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    """,
    "ray": """
        import ray
        ray.init(address="local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
        rows = ray.data.range(STEPS).materialize()
        source = rows.iter_torch_batches(batch_size=1, prefetch_batches=0, collate_fn=slowly)
    """,
    "nvidia.dali": """
        import numpy
        from nvidia.dali import fn, pipeline_def
        from nvidia.dali.plugin.pytorch import DALIGenericIterator

        @pipeline_def(batch_size=1, num_threads=1, device_id=None, prefetch_queue_depth=1)
        def rows():
            return fn.external_source(lambda: slowly([numpy.zeros(1)]))

        source = DALIGenericIterator(rows(), ["row"], size=STEPS)
    """,
}
JOB = f"""
        import time, torch
        STEPS = {STEPS}

        def slowly(row):
            time.sleep({PAUSE})
            return row
        {{source}}
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in source:
            model(torch.ones(8)).sum().backward()
            optimizer.step()
"""


@pytest.mark.extended
@pytest.mark.parametrize("library", SOURCES)
def test_waiting_for_a_librarys_iterator_is_data(spool, library):
    (spool.parent / offline_ray.CLUSTER_FILE).write_text(offline_ray.CLUSTER_TEXT)
    variables = {"HOME": str(spool.parent), **offline_ray.VARIABLES}
    job = run_source(spool, JOB.format(source=SOURCES[library]), **variables)
    assert "telemetry:" not in job.stderr
    (file,) = step_files(spool)
    steps = file.windows()
    assert list(steps["step"]) == list(range(1, STEPS + 1))
    assert steps["data"][1:].max() >= MOST_OF_A_PAUSE


def test_jobs_own_package_named_datasets_is_left_alone(spool):
    spool.with_name("datasets.py").write_text("Dataset = list")
    assert run_source(spool, "import datasets; print(datasets.Dataset())").stderr == ""
