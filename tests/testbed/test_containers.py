"""Real jobs in their own mount, PID and network namespaces. docs/containers.md copies these."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from collectors import metrics, probe
from collectors.containers.commands import container_command
from collectors.containers.spool_mount import DETACHED, SpoolMount
from collectors.wrapper.session import RecordingSession
from tests import servers
from tests.collectors.exporter.scrapes import get
from tests.collectors.exporter.users import as_user, public_copy
from tests.collectors.jobs import has_counters, load, summaries, wrapped
from tests.commands import TELEMETRY, diagnosed, eventually, telemetry
from tests.deploy.files import daemon_sets, documents
from tests.testbed import runtimes
from tests.testbed.cluster import why_not
from tests.testbed.kubelet import Pod
from tests.testbed.runtimes import IMAGE, IMAGE_PATH, PYTHON, train

BOOT = "/.telemetry/probe/boot"
MEGABITS = 40
NOBODY = 65534  # Apptainer needs a user with a name.
pytestmark = pytest.mark.skipif(bool(why_not()), reason=why_not() or "")


@pytest.fixture(scope="module")
def podman():
    with tempfile.TemporaryDirectory() as folder, runtimes.podman(Path(folder)) as engine:
        yield engine


@pytest.fixture(scope="module")
def public():
    with public_copy() as folder:
        yield folder


def ranks(cluster):
    for rank, host in enumerate(cluster.hosts):
        cluster.cap_link(host, MEGABITS)
        variables = (f"RANK={rank}", "WORLD_SIZE=2", f"MASTER_ADDR={cluster.addresses['host0']}")
        yield host, [f"--env={variable}" for variable in variables]


def assert_bound_by_own_link(found):
    assert (found["verdict"], found["cause"]) == ("network", "bandwidth")
    network = found["network"]
    assert network["link"] == "eth0"
    assert network["transmit_bytes_per_step"] == pytest.approx(1.07e6, rel=0.2)
    assert network["sustained_bytes_per_second"] == pytest.approx(MEGABITS * 125e3, rel=0.25)
    assert [node["name"] for node in found["nodes"]] == ["host0", "host1"]


def mean(run, metric):
    return run.nodes[0].counters.mean(metric, run.nodes[0].span)


def test_job_is_recorded_with_its_own_links_sockets_and_limits(podman, cluster):
    with ExitStack() as stack:
        wrappers = []
        for host, variables in ranks(cluster):
            network = ("--network", f"ns:/run/netns/{cluster.namespace(host)}")
            limits = ("--user", "1234", "--read-only", "--cpus", "0.75", "-m", "300m")
            command = podman.run(*network, *limits, *variables, IMAGE, *train(20, 0.01))
            named = ["unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "sh"]
            wrappers.append(stack.enter_context(wrapped(command, before=named)))
        outputs = [wrapper.communicate() for wrapper in wrappers]
    assert [out for out, _ in outputs] == [f"1 {BOOT}:{IMAGE_PATH}\n"] * 2, outputs
    found, run = diagnosed("job"), load()
    assert_bound_by_own_link(found)
    assert (found["steps"]["count"], "TCP has data in flight" in found["evidence"][0]) == (20, True)
    assert mean(run, metrics.JOB_CPU_LIMIT) == 0.75
    assert mean(run, metrics.JOB_MEMORY_LIMIT) == 300 * 2**20
    assert run.nodes[0].counters.labels(metrics.JOB_TASK_SECONDS, "rank") == ["0"]


def test_detached_container_is_recorded_until_it_ends(podman, tmp_path):
    wait = "import marks, os, time\nwhile not os.path.exists('/mnt/stop'): time.sleep(0.02)\n"
    job = [PYTHON, "-c", f"{wait}for _ in range(9): marks.step()"]
    command = podman.run("-dv", f"{tmp_path}:/mnt", IMAGE, *job, subcommand=("container", "run"))
    answer = telemetry("run", "--run-id", "job", "--", "sudo", *command)
    assert (answer.returncode, len(answer.stdout.strip())) == (0, 64), answer.stderr
    assert answer.stderr.count("\n") == answer.stderr.count("telemetry diagnose job") == 1
    eventually(has_counters)  # Part of a copy may hold only the job file of the ended wrapper.
    assert summaries()[0].state == "running"
    (tmp_path / "stop").touch()
    eventually(lambda: [(each.state, each.steps) for each in summaries()] == [("finished", 9)])


@pytest.mark.parametrize(("is_detached", "count"), [(True, 0), (False, 1)])
def test_a_recording_that_goes_on_is_not_announced_again_for_a_detached_container(
    tmp_path, is_detached, count
):
    messages = []
    session = RecordingSession("job", ["podman"], tmp_path, report=messages.append)
    if is_detached:
        SpoolMount(session.spool.folder).mark(DETACHED)
    session.spool.write_job_facts(stands_in=True)  # As a recorder does that starts late.
    session._explain_uncopied()
    session.withdraw()
    assert len(messages) == count


@pytest.mark.extended
def test_job_started_by_exec_is_recorded_through_the_documented_mount(podman, tmp_path):
    spool = Path(os.environ["TELEMETRY_SPOOL"])
    spool.mkdir()
    mounts = ("-v", f"{spool}:{spool}", "-v", f"{probe.__path__[0]}:/probe:ro")
    box = podman.run("-d", "--name", "box", "--cpus", "0.07", *mounts, IMAGE, "sleep", "100")
    subprocess.run(box, check=True)
    variables = ("-e", "TELEMETRY_RUN_SPOOL", "-e", f"PYTHONPATH=/probe/boot:{IMAGE_PATH}")
    command = [*podman.words, "exec", *variables, "box", *train(25, 0.012)]
    answer = telemetry("run", "--run-id", "job", "--", *command)
    assert "telemetry: " not in answer.stderr
    found = diagnosed("job")
    assert (found["cause"], found["steps"]["count"]) == ("throttled", 25)


def added(command, tmp_path):
    (tmp_path / "run").mkdir(exist_ok=True)
    return container_command(command, tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("-ie PYTHONPATH=/first --env=PYTHONPATH=/last --env-file FILE", ":/last"),
        ("--env-file FILE -e OTHER=1", ":/from file"),
        pytest.param("-ePYTHONPATH", ":/ours", marks=pytest.mark.extended),
        pytest.param("-e PYTHON* --", ":/ours", marks=pytest.mark.extended),
        pytest.param("-e PYTHONPATH=", "", marks=pytest.mark.extended),
    ],
)
def test_users_python_path_is_kept(podman, tmp_path, monkeypatch, options, kept):
    monkeypatch.setenv("PYTHONPATH", "/ours")
    (tmp_path / "env").write_bytes(b"# PYTHONPATH=/no\r\n  PYTHONPATH=/from file\r\n")
    words = options.replace("FILE", str(tmp_path / "env")).split()
    command = podman.run(*words, IMAGE, "sh", "-c", 'echo "$PYTHONPATH" "$@"', "sh", "-e", "--rm")
    assert subprocess.check_output(added(command, tmp_path), text=True) == f"{BOOT}{kept} -e --rm\n"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (f"--not-yet-invented {IMAGE}", "does not list --not-yet-invented"),
        (f"--restart always {IMAGE}", "could not restart"),
        (f"--env-host {IMAGE}", "--env-host may change PYTHONPATH"),
        (f"--env-file /dev/null {IMAGE}", "no plain file"),
        ("--pull never localhost/absent", "of localhost/absent cannot be read"),
    ],
)
def test_in_doubt_the_job_runs_unchanged_with_one_warning(podman, tmp_path, capfd, options, reason):
    command = podman.run(*options.split(), "true")
    assert added(command, tmp_path) == command
    [warning] = capfd.readouterr().err.splitlines()
    assert reason in warning


@pytest.mark.extended
def test_pods_with_only_the_probe_are_measured_by_the_daemonset(podman, cluster, public, tmp_path):
    daemon = daemon_sets()[0]["spec"]["template"]["spec"]
    job = documents("kubernetes/examples/job.yml")[0]["spec"]["template"]["spec"]
    [collector], [container] = daemon["containers"], job["containers"]
    container["command"] = train(35, 0.01)
    container["env"][-1]["value"] += f":{IMAGE_PATH}"
    with ExitStack() as stack:
        targets, pods = [], []
        for host, variables in ranks(cluster):
            node, port = public / host, servers.free_port()
            node.mkdir()
            node.chmod(0o1777)
            own = collector | {"args": [w.replace("10950", str(port)) for w in collector["args"]]}
            command = Pod(daemon, podman, node, public / "library").command(own)
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            targets.append(f"127.0.0.1:{port}")
            name = f"wmt-worker-{len(pods)}"
            pod = Pod(job, podman, node, public / "library", cluster.namespace(host), name)
            pod.initialize()
            pods.append(pod.command(container, "--user=1234", *variables))
        url = stack.enter_context(servers.prometheus(tmp_path / "server", targets))

        def is_true_of_both(query):
            answer = get(f"{url}/api/v1/query", params={"query": query}).json()
            return len(answer["data"]["result"]) == 2

        eventually(lambda: is_true_of_both("up == 1"))
        assert [pod.wait() for pod in [*map(subprocess.Popen, pods)]] == [0, 0]
        eventually(lambda: is_true_of_both('telemetry_run_state{state="finished"} offset 2s == 1'))
        assert is_true_of_both("min_over_time(telemetry_job_cpu_limit_cores[5m]) == 0.5")
        found = diagnosed("team.wmt", "--prometheus", url)
        by_name = diagnosed("wmt", "--prometheus", url)
    assert (by_name["allocation"]["owner"], by_name["steps"]["count"]) == ("team", 35)
    assert_bound_by_own_link(found)
    assert found["steps"]["count"] == 35
    assert 0.03 < found["nodes"][0]["cpu_busy"] < 0.5
    assert "TCP" in " ".join(found["missing"])


def run_as_user(public, run_id, command, **variables):
    options = as_user(NOBODY, public)
    options["env"] |= {"TELEMETRY_HOME": public / "home", "PATH": os.environ["PATH"], **variables}
    words = [PYTHON, "-m", "telemetry", "run", "--run-id", run_id, "--", *command]
    answer = subprocess.run(words, capture_output=True, text=True, **options)
    assert answer.returncode == 0, answer.stderr
    return answer.stdout.split()[1], diagnosed(run_id, env={"TELEMETRY_HOME": public / "home"})


@pytest.fixture(scope="module")
def docker(public):
    (public / "docker").mkdir()
    with runtimes.docker(public / "docker", NOBODY) as engine:
        yield engine


@pytest.mark.extended
def test_user_without_root_records_a_container_that_docker_runs_as_root(docker, public):
    command = docker.run("--cpus", "0.07", IMAGE, *train(25, 0.012))
    path, found = run_as_user(public, "docker", command)
    assert path == f"{BOOT}:{IMAGE_PATH}"
    assert (found["cause"], found["steps"]["count"]) == ("throttled", 25)
    assert "TCP" in " ".join(found["missing"])


@pytest.mark.extended
def test_daemon_of_another_host_gets_no_mounts_and_no_verdict_from_this_one(docker):
    named = ["unshare", "--uts", "sh", "-c", 'hostname laptop && exec "$@"', "sh"]
    command = [*named, TELEMETRY, "run", "--run-id", "job", "--", *docker.run(IMAGE, *train(3))]
    answer = subprocess.run(command, capture_output=True, text=True)
    assert (answer.returncode, answer.stdout) == (0, f"1 {IMAGE_PATH}\n")
    assert f"its containers run on {socket.gethostname()}" in answer.stderr
    assert not load().nodes[0].counters.traces


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "options", "of_image", "kept"),
    [
        ("apptainer", "--containall", "/job", "/job"),
        ("apptainer", "--cleanenv --env PYTHONPATH=/job:/mine", "/image", "/job:/mine"),
        ("singularity", "--contain", None, "LIBRARY:/job"),  # The host's own.
    ],
)
def test_apptainer_job_is_recorded_with_the_path_it_would_have_had(
    public, name, options, of_image, kept
):
    image = runtimes.apptainer_image(Path(tempfile.mkdtemp(dir=public)) / "image")
    image.parent.chmod(0o755)
    if of_image:
        (image / ".singularity.d/env/90-environment.sh").write_text(f"export PYTHONPATH={of_image}")
    command = [
        servers.program(name),
        "exec",
        "-B",
        "/usr",
        *options.split(),
        image,
        *train(25, 0.04),
    ]
    library = str(public / "library")
    path, found = run_as_user(public, image.parent.name, command, PYTHONPATH=f"{library}:/job")
    assert path == f"{BOOT}:{kept.replace('LIBRARY', library)}"
    assert (found["verdict"], found["steps"]["count"]) == ("compute", 25)
    assert found["nodes"][0]["cpu_busy"] > 0
