"""`telemetry report` on generated jobs. The server is real, and a relay notes or spoils answers."""

import csv
import io
import json
import signal
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from collectors.storage.recording import default_home
from telemetry import cli
from telemetry.accounting import workers
from telemetry.accounting.kept_jobs import LATE_DATA_SECONDS
from telemetry.accounting.updating import JobUpdater
from telemetry.analysis import diagnose
from telemetry.models.counters import Span
from telemetry.settings import Settings
from telemetry.stores.prometheus import Prometheus
from telemetry.stores.prometheus.joining import MARK
from tests.commands import TELEMETRY, eventually, telemetry
from tests.telemetry.prometheus.cluster_history import HOUR, ODD_ACCOUNT, WRAPPED, afternoon
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.prometheus.scrapes import prometheus_with

ARRAY_TASKS = 2 * workers.JOBS_FOR_EACH_WORKER


class Cluster:
    """The afternoon, and the day before it with a job array."""

    def __init__(self, folder):
        self.start, self.samples = afternoon(folder / "recorded")
        self.yesterday = day = self.start - 24 * HOUR
        tasks = [
            SlurmJob(f"190_{n}", day + 120 * n, day + 120 * n + 90, {"e": (0,)}, owner="fay")
            for n in range(ARRAY_TASKS)
        ]
        self.samples += history(tasks, day - 60, day + HOUR, gpus_per_node=1)

    def between(self, start, end):
        return "--prometheus", self.url, "--start", start, "--end", end

    @property
    def first_hour(self):
        return self.between(self.start, self.start + HOUR)

    @property
    def array(self):
        return self.between(self.yesterday, self.yesterday + HOUR)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    cluster = Cluster(folder)
    with prometheus_with(folder, cluster.samples) as cluster.url:
        cluster.home = folder / "home"
        yield cluster


@pytest.fixture
def known(cluster, monkeypatch):
    """Shares the verdicts among the tests that are not about keeping them."""
    monkeypatch.setenv("TELEMETRY_HOME", str(cluster.home))
    return cluster


@pytest.fixture
def printed(capsys):
    def report(*words, status=0):
        assert cli.main(["report", *map(str, words)]) == status
        return capsys.readouterr()

    return report


@pytest.fixture
def reported(printed):
    return lambda *words: json.loads(printed("--json", *words).out)


@contextmanager
def relay(url, spoil=lambda query: {}):
    """Yields its URL and the queries so far. `spoil` gives the keys to change in an answer."""
    queries = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            queries.append(query := urllib.parse.parse_qs(body.decode())["query"][0])
            with urllib.request.urlopen(url + self.path, body) as answer:
                text = json.dumps(json.load(answer) | spoil(query))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A killed report hangs up.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", queries
        server.shutdown()


def lines(found, key="name"):
    return {group[key]: group for group in found["groups"]}


def causes(hours, kind="lost"):
    return {each["cause"]: each[kind] for each in hours["causes"] if each[kind]}


def about(value):
    return pytest.approx(value, rel=0.02)


def test_each_user_has_a_line_with_what_was_held_and_lost(known, reported):
    users = lines(reported(*known.first_hour))
    ana, ben = users["ana"]["gpu_hours"], users["ben"]["gpu_hours"]
    assert (users["ana"]["jobs"], ana["total"], ana["compute"]) == (2, 6, about(3))
    assert causes(ana) == {"idle": 3}
    assert (ben["lost"], causes(ben, "suspected")) == (0, {"preprocessing": about(0.8)})
    assert causes(users["cy"]["gpu_hours"]) == {"idle": 1}
    without_gpus = users["dee"]
    assert (without_gpus["gpu_hours"]["total"], causes(without_gpus["core_hours"])) == (
        0,
        {"idle": 8},
    )


@pytest.mark.parametrize("by", ["user", "account", "node", "job", "cause"])
def test_lines_add_up_to_the_whole(known, reported, by):
    found = reported(*known.first_hour, "--by", by)
    whole = found["gpu_hours"]
    parts = ("compute", "lost", "suspected", "unknown")
    assert sum(whole[key] for key in parts) == pytest.approx(whole["total"], abs=1e-4)
    for key in ("lost", "suspected") if by == "cause" else ("total", *parts):
        added = sum(group["gpu_hours"][key] for group in found["groups"])
        assert added == pytest.approx(whole[key], abs=1e-4)
    assert len(found["groups"]) >= 4


def test_costliest_job_comes_first_with_its_fix(known, reported):
    jobs = reported(*known.first_hour)["costliest_jobs"]
    assert (jobs[0]["run_id"], jobs[0]["fix"]) == (
        "203",
        "Start a rank for each GPU, or ask for only 1.",
    )
    assert "200" not in [job["run_id"] for job in jobs]


def test_wrapped_run_counts_once_whether_or_not_it_is_in_a_job(known, reported):
    jobs = lines(reported(*known.first_hour, "--by", "job"), "run_id")
    assert set(jobs) == {"200", "201", "202", "203", "204", "210", "alone"}
    alone, in_job = jobs["alone"], jobs[WRAPPED["in-job"]]
    assert alone["gpu_hours"]["total"] == about(16 * (alone["end"] - alone["start"]) / HOUR)
    assert causes(alone["gpu_hours"]) == about(causes(in_job["gpu_hours"]))
    assert set(causes(alone["gpu_hours"])) >= {"bandwidth", "checkpoint", "straggler"}


def test_node_with_a_straggler_in_two_jobs_is_named(known, reported):
    [slow] = reported(*known.first_hour)["slow_nodes"]
    assert (slow["node"], slow["slow_jobs"], slow["run_ids"]) == ("gpu001", 2, ["alone", "210"])


def test_jobs_across_the_periods_edges_count_only_inside_it(known, reported):
    found = reported(*known.between(known.start + 2700, known.start + 4560), "--by", "job")
    jobs = lines(found, "run_id")
    assert (jobs["203"]["gpu_hours"]["total"], jobs["203"]["gpu_hours"]["lost"]) == (1, 0.75)
    assert (jobs["205"]["state"], jobs["205"]["gpu_hours"]["lost"]) == ("running", 0.5)
    assert "alone" not in jobs


def test_text_and_csv_say_the_same(known, printed):
    words = *known.first_hour, "--by", "account"
    rows = {
        row["account"]: row for row in csv.DictReader(io.StringIO(printed(*words, "--csv").out))
    }
    assert float(rows[f"'{ODD_ACCOUNT}"]["gpu_hours_lost_idle"]) == 1
    assert float(rows["vision"]["core_hours_total"]) == 8
    text = [line.split() for line in printed(*words).out.splitlines()]
    assert [ODD_ACCOUNT, "1", "1", "-", "100%", "-", "-", "idle"] in text
    assert ["gpu001", "2", "of", "2", "jobs", "1", "15%", "alone,", "210"] in text


def test_period_without_jobs_says_so(known, printed):
    assert printed(*known.between("-9d", "-8d")).out.startswith("No jobs from")


def test_second_report_diagnoses_nothing_and_lists_only_the_last_hours(cluster, reported):
    with relay(cluster.url) as (url, queries):
        words = *cluster.between(cluster.yesterday, cluster.yesterday + 200), "--prometheus", url
        first = reported(*words)
        queries.clear()
        assert reported(*words) == first
        assert (first["jobs"], first["gpu_hours"]["total"]) == (2, about(170 / HOUR))
        windows = {int(query.split("[")[1].split("s]")[0]) for query in queries if "[" in query}
        assert max(windows) < LATE_DATA_SECONDS + HOUR
        assert not any("run_id=" in query for query in queries)


@pytest.mark.parametrize("other", [("--tenant", "west"), ("--match", "node=e")])
def test_verdicts_are_not_shared_between_tenants_or_labels(cluster, reported, other):
    with relay(cluster.url) as (url, queries):
        words = *cluster.between(cluster.yesterday, cluster.yesterday + 60), "--prometheus", url
        reported(*words)
        queries.clear()
        reported(*words, *other)
        assert any('run_id="190_0"' in query for query in queries)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"warnings": ["store 2 is down"]}, "only part of its data: store 2 is down"),
        ({"status": "error", "error": "bad block"}, "bad block"),
    ],
)
def test_job_that_cannot_be_read_whole_is_unknown_and_tried_again(cluster, reported, change, said):
    spoilt = ['run_id="190_1"']
    with relay(cluster.url, lambda q: change if any(s in q for s in spoilt) else {}) as (url, _):
        words = *cluster.between(cluster.yesterday, cluster.yesterday + 220), "--prometheus", url
        found = reported(*words, "--by", "job")
        hours = lines(found, "run_id")["190_1"]["gpu_hours"]
        assert (found["jobs"], found["unread_jobs"], hours["unknown"]) == (2, 1, hours["total"])
        assert [said in each for each in found["problems"]] == [True]
        spoilt.clear()
        assert reported(*words)["unread_jobs"] == 0


def test_partial_list_of_jobs_is_refused_and_not_kept(cluster, printed):
    with relay(cluster.url, lambda query: {"isPartial": True}) as (url, _):
        said = printed(*cluster.first_hour, "--prometheus", url, status=1)
    assert "listed only some of its jobs" in said.err
    assert not default_home().exists()


def test_server_that_fails_midway_ends_the_report_and_its_verdicts_are_kept(cluster, printed):
    def spoil(query):
        is_down = is_failing and any('run_id="190_1"' in each for each in queries)
        return {"status": "error", "error": "shutting down"} if is_down else {}

    is_failing = True
    with relay(cluster.url, spoil) as (url, queries):
        words = *cluster.between(cluster.yesterday, cluster.yesterday + 340), "--prometheus", url
        assert "shutting down" in printed(*words, status=1).err
        assert not any('run_id="190_0"' in query for query in queries)
        is_failing = False
        queries.clear()
        assert printed(*words).out.startswith("3 jobs")
        assert not any('run_id="190_2"' in query for query in queries)


def test_report_works_where_nothing_can_be_kept(cluster, reported):
    default_home().write_text("not a folder")
    found = reported(*cluster.between(cluster.yesterday, cluster.yesterday + 60))
    assert (found["jobs"], found["unread_jobs"]) == (1, 0)
    assert ["cannot be kept" in each for each in found["problems"]] == [True]


@pytest.mark.parametrize("is_refused", [False, True])
def test_joined_queries_read_what_separate_ones_do(cluster, is_refused):
    def spoil(query):
        return {"status": "error", "error": "too much"} if is_refused and MARK in query else {}

    with relay(cluster.url, spoil) as (url, queries):
        store = Prometheus(Settings({"prometheus.url": url}, {}), cluster.start)
        [job] = [job for job in store.jobs() if job.run_id == "210"]
        apart, count = diagnose(store.load_job(job)), len(queries)
        store.join_queries()
        assert diagnose(store.load_job(job)) == apart
        assert (len(queries) - count < count / 2) is not is_refused


def test_workers_give_the_verdicts_of_one_process(cluster, tmp_path, monkeypatch):
    def verdicts(count):
        connect = partial(Prometheus, Settings({"prometheus.url": cluster.url}, {}))
        updater = JobUpdater(tmp_path / str(count), connect, count)
        list(updater.update(Span(cluster.yesterday, cluster.yesterday + 340)))
        return {each.job.run_id: each.verdict.stretches for each in updater.kept if each.verdict}

    monkeypatch.setattr(workers, "JOBS_FOR_EACH_WORKER", 1)
    alone = verdicts(1)
    assert verdicts(2) == alone
    assert len(set(alone.values())) == 3


@pytest.mark.extended
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_stopped_report_leaves_no_worker_and_two_at_once_finish_its_work(cluster, ending):
    with relay(cluster.url) as (url, queries):
        words = ["report", "--json", *map(str, cluster.array), "--prometheus", url]
        with subprocess.Popen([TELEMETRY, *words], stderr=subprocess.PIPE, text=True) as first:
            eventually(lambda: any('run_id="190_13"' in query for query in queries), 120)
            children = psutil.Process(first.pid).children()
            first.send_signal(ending)
            said = first.stderr.read()  # It ends once the workers have, too.
        assert f"diagnosing {ARRAY_TASKS} jobs" in said
        assert "Traceback" not in said
        assert bool(children) == (workers.useful_workers() > 1)
        queries.clear()
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(lambda _: telemetry(*words), range(2)))
        assert answers[0].stdout == answers[1].stdout
        assert json.loads(answers[0].stdout)["unread_jobs"] == 0
        is_read_again = any('run_id="190_19"' in query for query in queries)
        assert is_read_again == (ending == signal.SIGKILL)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--start", "-1h", "--end", "-2h"], 2, "--start must be before --end"),
        (["--json", "--csv"], 2, "not allowed with"),
        (["--prometheus", ""], 2, "give --prometheus URL"),
        (["--start", int(time.time()) + 9 * HOUR], 1, "in the future"),
    ],
    ids=["backwards", "two formats", "no server", "future"],
)
def test_bad_usage_is_refused(cluster, capsys, words, status, said):
    with pytest.raises(SystemExit) as ended:
        raise SystemExit(cli.main(["report", "--prometheus", cluster.url, *map(str, words)]))
    assert (ended.value.code, said in capsys.readouterr().err) == (status, True)
