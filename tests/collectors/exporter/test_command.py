import os
import socket

import psutil
import pytest
import requests

from telemetry.cli.collect import exposure, listen_address
from tests.collectors.exporter.scrapes import collecting, get
from tests.commands import eventually, telemetry


def written(path, text):
    path.write_text(text)
    return path


def test_with_no_host_given_it_listens_on_loopback_alone_and_ends_cleanly():
    with collecting(listen=("--listen", "0")) as collector:
        sockets = psutil.Process(collector.process.pid).net_connections()
        assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", collector.port)]
        assert set(collector.scrape().by("node", "build_info")) == {socket.gethostname()}
        assert (collector.stop(), collector.process.wait()) == ("", 0)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("", ("127.0.0.1", 10950)),
        ("9000", ("127.0.0.1", 9000)),
        (":9000", ("0.0.0.0", 9000)),
        ("0.0.0.0", ("0.0.0.0", 10950)),
        ("gpu-01.example:80", ("gpu-01.example", 80)),
        ("[::1]", ("::1", 10950)),
        ("[::]:9000", ("::", 9000)),
    ],
)
def test_addresses_are_read_as_other_exporters_read_them(text, address):
    assert listen_address(text) == address


@pytest.mark.parametrize("text", ["::1", "a:", "a:b", "a:65536", "109500", "http://a:1", "a b"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(ValueError, match="is not HOST:PORT"):
        listen_address(text)


def test_leaving_loopback_without_tls_and_a_secret_earns_a_warning():
    assert "--token-file" in exposure("0.0.0.0", has_tls=True, has_secret=False)
    assert "--tls-cert" in exposure("::", has_tls=False, has_secret=True)
    assert exposure("0.0.0.0", has_tls=True, has_secret=True) is None
    assert exposure("::1", has_tls=False, has_secret=False) is None


def test_tls_with_a_password_and_a_token_admits_only_those_who_hold_one(tmp_path, certificate):
    flags = (
        *("--tls-cert", certificate[0], "--tls-key", certificate[1], "--user", "scraper"),
        *("--password-file", written(tmp_path / "password", "pä:ss\n")),
        *("--token-file", written(tmp_path / "token", "s3cret\n")),
    )
    with collecting(*flags) as collector:

        def status(path="/metrics", header=None, **options):
            headers = {"Authorization": header} if header else {}
            answer = collector.get(path, verify=certificate[0], headers=headers, **options)
            assert ("build_info" in answer.text) == (answer.ok and path == "/metrics")
            return answer.status_code

        assert collector.url.startswith("https://")
        assert status(auth=(b"scraper", "pä:ss".encode())) == 200
        assert status(header="Bearer s3cret") == status(header="bearer s3cret") == 200
        assert status("/healthz") == 200
        assert status() == status(auth=("scraper", "pass")) == 401
        assert status(auth=(b"telemetry", "pä:ss".encode())) == 401
        for wrong in ("Bearer", "Bearer s3cre", "Bearer S3CRET", "Basic s3cret", "Bearer \xff"):
            assert status(header=wrong) == 401
        with pytest.raises(requests.ConnectionError):
            get(f"http://{collector.address}/metrics")
        assert collector.stop() == ""


def test_a_flag_overrules_a_variable_and_a_variable_the_file(tmp_path, spool):
    spool.run(host="pod").steps(2)
    settings = f"""
        spool = "{spool.root}"
        [collect]
        listen = "127.0.0.1:0"
        node = "from-file"
        user = "from-file"
        containers = true
        password_file = "{written(tmp_path / "password", "secret")}"
    """
    environment = {
        **{name: value for name, value in os.environ.items() if name != "TELEMETRY_SPOOL"},
        "TELEMETRY_CONFIG": str(written(tmp_path / "config.toml", settings)),
        "TELEMETRY_COLLECT_NODE": "from-variable",
        "TELEMETRY_COLLECT_USER": "from-variable",
    }
    with collecting("--node", "from-flag", listen=(), env=environment) as collector:
        assert collector.get(auth=("from-file", "secret")).status_code == 401
        served = 'telemetry_steps_total{first_step="1700000000.000",node="from-flag"'
        assert eventually(lambda: served in collector.get(auth=("from-variable", "secret")).text)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--listen a:b", 2, "'a:b' is not HOST:PORT"),
        ("--listen a..b:1", 1, "that is no host name"),
        ("--node \x01", 2, "cannot be a node's name"),
        ("--tls-key lines", 1, "--tls-key needs --tls-cert"),
        ("--tls-cert absent", 1, "cannot load absent with the key in it: No such file"),
        ("--tls-cert lines", 1, "a matching pair in PEM"),
        ("--user ann", 1, "--user needs --password-file"),
        ("--user a:b --password-file lines", 1, "cannot carry the user name"),
        ("--password-file absent", 1, "cannot read absent"),
        ("--token-file empty", 1, "empty is empty"),
        ("--token-file lines", 1, "lines must hold one line"),
    ],
)
def test_a_mistake_is_named_without_a_traceback_or_a_secret(tmp_path, flags, status, words):
    written(tmp_path / "empty", "\n")
    written(tmp_path / "lines", "s3cret\nmore\n")
    answer = telemetry("collect", "--listen", "0", *flags.split(), cwd=tmp_path, timeout=60)
    assert answer.returncode == status
    assert words in answer.stderr.splitlines()[-1]
    assert "Traceback" not in answer.stderr
    assert "s3cret" not in answer.stderr


def test_a_port_that_is_taken_is_named_with_the_fix():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        answer = telemetry("collect", "--listen", port, timeout=60)
    assert answer.returncode == 1
    assert answer.stderr.endswith(
        f"cannot listen on 127.0.0.1:{port}: Address already in use. "
        "Choose another address with --listen.\n"
    )
