"""Reaching a server: a real Prometheus behind TLS and a password, and stand-ins for gateways."""

import json
import socket
import subprocess
import time
import urllib.request

import pytest

from telemetry.settings import settings_file
from tests import servers
from tests.commands import diagnosed, telemetry
from tests.telemetry.prometheus.gateways import gateway
from tests.telemetry.prometheus.scrapes import prometheus_with, scrapes
from tests.telemetry.stores.folders import write_run
from tests.testbed import kept

SECRET = "s3cret-w0rd"


def one_line(answer):
    assert (answer.returncode, answer.stderr.count("\n")) == (1, 1), answer.stderr
    assert SECRET not in answer.stderr + answer.stdout
    return answer.stderr


@pytest.fixture
def secret_file(tmp_path):
    (tmp_path / "secret").write_text(f"{SECRET}\r\n")
    return tmp_path / "secret"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    bcrypt = pytest.importorskip("bcrypt")
    folder, port = tmp_path_factory.mktemp("guarded"), servers.free_port()
    certificate, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [servers.program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    web = {
        "tls_server_config": {"cert_file": str(certificate), "key_file": str(key)},
        "basic_auth_users": {"ana": bcrypt.hashpw(SECRET.encode(), bcrypt.gensalt(4)).decode()},
    }
    (folder / "web.yml").write_text(json.dumps(web))
    command = servers.prometheus_command(folder, f"127.0.0.1:{port}")
    command += [f"--web.config.file={folder / 'web.yml'}", "--web.external-url=http://x/prom"]
    with servers.serving(
        command, folder, lambda: "Server is ready" in (folder / "log").read_text()
    ):
        yield f"https://127.0.0.1:{port}/prom", certificate


def test_password_custom_authority_and_path_prefix(guarded, secret_file):
    url, authority = guarded
    login = ("--user", "ana", "--password-file", secret_file, "--ca-file", authority)
    assert "No runs in" in telemetry("runs", "--prometheus", f"{url}/graph", *login).stdout
    assert "--ca-file" in one_line(telemetry("runs", "--prometheus", url, *login[:4]))
    assert "401" in one_line(telemetry("runs", "--prometheus", url, *login[4:]))
    assert "path prefix" in one_line(telemetry("runs", "--prometheus", url[:-5], *login))


def test_password_in_the_url_works_and_is_never_shown(guarded, monkeypatch):
    url, authority = guarded
    monkeypatch.setenv("TELEMETRY_PROMETHEUS_URL", url.replace("//", f"//ana:{SECRET}@"))
    assert "there is no run" in one_line(telemetry("diagnose", "x", "--ca-file", authority))
    assert "TLS" in one_line(telemetry("diagnose", "x"))


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("behind")
    history = scrapes(kept.unpack("link-ddp", folder / "home"), "job", time.time() - 600, 1)
    with prometheus_with(folder, history) as url:

        def relayed(path, body, **more):
            with urllib.request.urlopen(url + path, body) as answer:
                return 200, json.dumps(json.load(answer) | more)

        yield relayed


def test_token_tenant_and_own_headers_from_the_settings_file(relay, secret_file):
    def answer(headers, path, body):
        sent = [headers[name] for name in ("Authorization", "X-Scope-OrgID", "X-Team")]
        is_strict = b"partial_response=false" in body
        return (
            relay(path, body) if is_strict and sent == [f"Bearer {SECRET}", "a", "b"] else (401, "")
        )

    with gateway(answer) as url:
        settings_file().parent.mkdir(parents=True)
        settings_file().write_text(
            f'[prometheus]\nurl = "{url}"\ntoken_file = "{secret_file}"\ntenant = "a"\n'
            '[prometheus.headers]\nX-Team = "b"\n'
        )
        assert diagnosed("job")["confidence"] == "high"


@pytest.mark.parametrize("flag", [{"warnings": ["store 2 timed out"]}, {"isPartial": True}])
def test_partial_answer_is_reported_and_lowers_the_confidence(relay, flag):
    with gateway(lambda _, path, body: relay(path, body, **flag)) as url:
        found = diagnosed("job", "--prometheus", url)
    assert found["confidence"] == "medium"
    assert "the server warned" in found["missing"][0]


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (403, f"bad token\n{SECRET}\x1b[2J", "403: bad token ***"),
        (302, "", "redirects to https://login.invalid/."),
        (200, "<html>", "not Prometheus's"),
        (200, '{"status": "success", "data": 3}', "not Prometheus's"),
        (422, '{"status": "error", "error": "too many samples"}', "too many samples"),
    ],
)
def test_refusal_is_one_clear_line(status, body, said, secret_file):
    with gateway(lambda *_: (status, body)) as url:
        assert said in one_line(telemetry("runs", "--prometheus", url, "--token-file", secret_file))


def test_silent_server_and_closed_port_each_get_one_line():
    with socket.create_server(("127.0.0.1", servers.free_port())) as silent:
        url = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "within 1 s" in one_line(telemetry("runs", "--prometheus", url, "--timeout=1s"))
    assert "Connection refused" in one_line(telemetry("runs", "--prometheus", url))


def test_configured_server_that_is_down_leaves_recordings_usable(monkeypatch):
    write_run("mine")
    monkeypatch.setenv("TELEMETRY_PROMETHEUS_URL", f"127.0.0.1:{servers.free_port()}")
    answer = telemetry("diagnose", "mine")
    assert (answer.returncode, "cannot be reached" in answer.stderr) == (0, True)
    assert "mine" in telemetry("runs").stdout


def test_settings_files_token_goes_to_no_other_server(secret_file):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text(f'[prometheus]\nurl = "127.0.0.1:1"\ntoken_file = "{secret_file}"')
    with gateway(lambda headers, *_: (401, f"got {headers['Authorization']}")) as url:
        assert "got None" in one_line(telemetry("runs", "--prometheus", url))
