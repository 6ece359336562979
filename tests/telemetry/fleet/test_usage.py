import pytest

from tests.commands import telemetry


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("status", 2, "name the hosts"),
        ("status --hosts=-v", 2, "'-v' is not a host name"),
        ("status gpu[2-1]", 2, "rising range"),
        ("deploy a --port 70000", 2, "not a port"),
        ("status --hostfile missing", 1, "cannot read the hostfile missing"),
        ("status --hostfile comment", 1, "comment names no host"),
        ("status a --ssh-config missing", 1, "there is no missing"),
        ("status a --ssh putty", 2, "invalid choice"),
        ("deploy a --targets missing/targets.json", 1, "its folder is missing"),
        ("deploy a --tls-cert missing", 1, "cannot read missing"),
        ("deploy a --psutil-wheel comment", 1, "it is not a wheel"),
    ],
)
def test_bad_input_stops_the_command_before_any_host_is_tried(
    tmp_path, monkeypatch, words, status, complaint
):
    (tmp_path / "comment").write_text("# none yet\n")
    monkeypatch.setenv("PATH", str(tmp_path))  # With no ssh, no slip can reach a host.

    answer = telemetry("fleet", *words.split(), cwd=tmp_path)

    assert (answer.returncode, answer.stdout) == (status, "")
    assert complaint in answer.stderr


@pytest.mark.parametrize("words", ["fleet status a", "watch --hosts a"])
@pytest.mark.parametrize(
    ("client", "complaint"),
    [("putty", "fleet.ssh is 'putty'. Make it paramiko or system"), ("system", "there is no ssh")],
)
def test_a_client_that_cannot_be_used_is_named(tmp_path, monkeypatch, words, client, complaint):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TELEMETRY_FLEET_SSH", client)

    answer = telemetry(*words.split())

    assert answer.returncode == 1
    assert complaint in answer.stdout + answer.stderr
