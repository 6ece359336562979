import time
from datetime import UTC, datetime

import pytest

from telemetry.errors import TelemetryError
from telemetry.settings import Settings, settings_file
from telemetry.text import parsing
from tests.commands import telemetry

NOW = datetime(2026, 3, 1, 15, tzinfo=UTC).timestamp()


def write(text):
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_text(text)


def test_flag_overrules_variable_and_variable_overrules_file(monkeypatch):
    write('\ufeff[prometheus]\r\nurl = "file"\r\n')
    assert Settings.load({}).text("prometheus.url") == "file"
    monkeypatch.setenv("TELEMETRY_PROMETHEUS_URL", "variable")
    assert Settings.load({"prometheus.url": None}).text("prometheus.url") == "variable"
    assert Settings.load({"prometheus.url": "flag"}).text("prometheus.url") == "flag"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[prometheus]\nca-file = "x"', "Did you mean prometheus.ca_file"),
        ("[prometheus]\npassword = hunter2", "line 2"),
        ('home = ["a"]', "must be a single value"),
    ],
)
def test_bad_file_is_refused_with_the_cause_and_no_secret(text, said):
    write(text)
    with pytest.raises(TelemetryError, match=said) as error:
        Settings.load({})
    assert "hunter2" not in str(error.value)


def test_bad_file_never_stops_a_job():
    write("not toml")
    answer = telemetry("run", "--", "sh", "-c", "echo ran; exit 3")
    assert (answer.returncode, answer.stdout) == (3, "ran\n")
    assert "cannot read the settings" in answer.stderr


def test_file_can_say_where_recordings_go(monkeypatch, tmp_path):
    monkeypatch.delenv("TELEMETRY_HOME")
    write(f'home = "{tmp_path / "elsewhere"}"')
    telemetry("run", "--run-id", "job", "--", "true")
    assert (tmp_path / "elsewhere/runs/job").is_dir()


@pytest.fixture
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "text",
    [
        *("-2h", "2h ago", "now-2h", "-1h60m", "-120 minutes", "14:00", "2026-03-01 14:00"),
        *("2026-03-01T13:00:00Z", "2026-03-01 13:00 UTC", "2026/03/01 08:00:00 -05:00"),
        *("20260301T140000", f"{NOW - 7200:.0f}", f"{NOW - 7200:.0f}000"),
    ],
)
def test_times_as_people_type_them(text, in_berlin):
    assert parsing.moment(text, NOW) == NOW - 7200


@pytest.mark.parametrize("text", ["", "soon", "01/02/2026", "-2", "25:00", "-2 parsecs", "12345"])
def test_unclear_time_is_refused(text):
    with pytest.raises(ValueError, match="is not a time"):
        parsing.moment(text, NOW)


@pytest.mark.parametrize("text", ["10Gbit/s", "10 Gbps", "10G", "10GbE", "10000mbit", "1.25 GB/s"])
def test_rates_as_people_type_them(text):
    assert parsing.byte_rate(text) == 1.25e9
