import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectors.metrics import CPU_SECONDS
from collectors.probe.records import FIELDS
from collectors.storage.recording import (
    CounterWriter,
    default_home,
    file_name,
    is_run_id,
    json_lines,
)

BUSY, IDLE = (CPU_SECONDS.sample(1.5, mode="busy"), CPU_SECONDS.sample(2.5, mode="idle"))


def rows(folder):
    [path] = folder.glob("counters-*")
    return [line for line in json_lines(path.read_bytes()) if isinstance(line, list)]


def test_home_is_the_variable_or_else_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TELEMETRY_HOME", "~/runs")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert default_home() == tmp_path / "runs"
    monkeypatch.setenv("TELEMETRY_HOME", "")
    assert default_home() == tmp_path / "data" / "telemetry"
    monkeypatch.delenv("XDG_DATA_HOME")
    assert default_home() == tmp_path / ".local" / "share" / "telemetry"


def test_home_of_an_unknown_user_is_taken_as_a_shell_takes_it(monkeypatch):
    monkeypatch.setenv("TELEMETRY_HOME", "~no-such-user/runs")
    assert default_home() == Path.cwd() / "~no-such-user" / "runs"


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(min_size=1, max_size=300))
def test_any_text_makes_a_short_plain_file_name(text):
    assert re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._~-]{0,63}", file_name(text))


def test_ids_that_look_alike_get_different_folders_even_where_case_is_ignored():
    ids = ["wmt", "WMT", "Wmt", "a/b", "a_b", "a b", "実験", "試験", file_name("a/b")]
    assert len({file_name(run_id).lower() for run_id in ids}) == len(ids)
    assert file_name("wmt-7.b_2") == "wmt-7.b_2"


@pytest.mark.parametrize("text", ["", "a\nb", "\x1b[2J", "x" * 201, "\udcff"])
def test_what_cannot_be_printed_on_a_line_is_no_run_id(text):
    assert not is_run_id(text)


def test_only_whole_sound_lines_are_read():
    assert json_lines(b'1\n\0\0\xff\n{"a": 2}\n' + b"[" * 100_000 + b"\n3") == [1, {"a": 2}]


def test_series_that_is_missing_from_a_sample_is_null_and_not_zero(tmp_path):
    writer = CounterWriter(tmp_path)
    writer.write(10.0, [BUSY])
    writer.write(11.0, [IDLE])
    assert rows(tmp_path) == [[10.0, 1.5], [11.0, None, 2.5]]


def test_torn_write_is_cut_off_by_the_next(tmp_path):
    writer = CounterWriter(tmp_path)
    writer.write(10.0, [BUSY])
    with next(tmp_path.glob("counters-*")).open("ab") as file:
        file.write(b"[11.0,1")
    writer.write(12.0, [BUSY])
    assert rows(tmp_path) == [[10.0, 1.5], [12.0, 1.5]]


def test_removed_counters_file_is_started_again_with_its_header(tmp_path):
    writer = CounterWriter(tmp_path)
    writer.write(10.0, [BUSY])
    [path] = tmp_path.glob("counters-*")
    whole = path.read_bytes()
    path.unlink()
    writer.write(10.0, [BUSY])
    assert path.read_bytes() == whole


def test_manual_explains_every_field_of_a_step():
    manual = (Path(__file__).parents[2] / "docs" / "recordings.md").read_text()
    assert [name for name, code in FIELDS if f"| `{name}` | `{code}` |" not in manual] == []


@pytest.mark.parametrize(("columns", "seconds_apart"), [(2, 1), (200, 4), (2000, 10)])
def test_after_ten_minutes_wide_rows_are_spaced_out(columns, seconds_apart, tmp_path):
    writer = CounterWriter(tmp_path)
    samples = [CPU_SECONDS.sample(12345.678, mode=str(mode)) for mode in range(columns)]
    for second in range(1, 800):
        if writer.is_due(second):
            writer.write(second, samples)
    times = [row[0] for row in rows(tmp_path)]
    assert (times[599], times[-1] - times[-2]) == (600, seconds_apart)
