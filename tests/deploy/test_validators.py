"""Each file passes its own validator, and keeps what the collector cannot do without."""

import json
import re
import tomllib

import pytest
import yaml

from collectors import VERSION
from collectors.allocations.kubernetes import POD_LOGS
from collectors.exporter import DEFAULT_PORT
from telemetry.cli.collect import listen_address
from telemetry.cli.options import build_parser
from tests.commands import TELEMETRY
from tests.deploy.files import DEPLOY, REPOSITORY, RULE_FILES, checked, daemon_sets, documents

UNIT = DEPLOY / "systemd/telemetry-collector.service"


def test_systemd_accepts_the_unit_without_a_warning(tmp_path):
    installed = tmp_path / UNIT.name
    installed.write_text(UNIT.read_text().replace("/opt/telemetry/bin/telemetry", str(TELEMETRY)))
    assert UNIT.name not in checked("systemd-analyze", "verify", installed)


def test_the_unit_runs_without_root_and_hides_nothing_that_is_measured():
    settings = dict(re.findall(r"^(\w+)=(.*)$", UNIT.read_text(), re.MULTILINE))
    blinding = {"DynamicUser", "ProtectClock", "ProcSubset", "InaccessiblePaths"}
    assert not [key for key in settings if key in blinding or key.startswith("Private")]
    assert (settings["User"], settings["ProtectHome"]) == ("telemetry", "read-only")
    assert settings["Environment"] == f"TELEMETRY_COLLECT_LISTEN=:{DEFAULT_PORT}"


def test_shellcheck_accepts_the_slurm_scripts():
    assert checked("shellcheck", *(DEPLOY / "slurm").iterdir()) == ""


def test_hadolint_accepts_the_dockerfile():
    assert checked("hadolint", DEPLOY / "Dockerfile") == ""


def test_the_image_is_built_from_all_that_the_package_needs():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    lines = re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert set(" ".join(lines).split()) >= {
        "pyproject.toml",
        project["project"]["readme"],
        *packages,
    }


def test_compose_accepts_its_file_and_the_collector_sees_the_node():
    assert checked("docker-compose", "-f", DEPLOY / "compose.yml", "config", "-q") == ""
    collector = documents("compose.yml")[0]["services"]["collector"]
    assert vars(build_parser().parse_args(collector["command"]))["collect.containers"]
    assert (DEPLOY / collector["build"]["context"] / collector["build"]["dockerfile"]).is_file()
    assert collector["network_mode"] == "host"
    spool = collector["environment"]["TELEMETRY_SPOOL"]
    assert {f"/tmp:{spool}:ro", "/sys:/sys:ro"} <= set(collector["volumes"])


def test_the_daemonset_and_the_example_job_fit_the_kubernetes_schema(tmp_path):
    paths = [tmp_path / "daemonset.yml", DEPLOY / "kubernetes/examples/job.yml"]
    paths[0].write_text(yaml.dump_all([documents("kubernetes/daemonset.yml")[0], *daemon_sets()]))
    report = checked("kubernetes-validate", "--strict", "-k", "1.30", *paths)
    assert report.count("passed for resource") == sum(len(documents(path)) for path in paths)
    daemon, job = (documents(path)[-1]["spec"]["template"]["spec"] for path in paths)
    assert job["initContainers"][0]["image"] == daemon["containers"][0]["image"]


def pods_on(node_labels):
    """Returns the specs of the collectors that a node with these labels would get."""

    def fits(pod):
        affinity = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        [rule] = affinity["nodeSelectorTerms"][0]["matchExpressions"]
        value = node_labels.get(rule["key"])
        return {"In": value in rule.get("values", ()), "DoesNotExist": not value}[rule["operator"]]

    return list(filter(fits, (each["spec"]["template"]["spec"] for each in daemon_sets())))


def test_gpu_operators_nodes_get_nvidias_runtime_and_no_collector_during_an_upgrade():
    def runtimes(state):
        labels = {"nvidia.com/gpu.deploy.dcgm-exporter": state} if state else {}
        return [pod.get("runtimeClassName") for pod in pods_on(labels)]

    assert runtimes(None) == [None]
    assert runtimes("true") == ["nvidia"]
    assert runtimes("paused-for-driver-upgrade") == []


@pytest.mark.extended
def test_kubectl_reads_the_daemonsets_as_these_tests_do():
    options = ("--local", "--filename", DEPLOY / "kubernetes/daemonset.yml", "a=b")
    printed = checked(
        "kubectl", "annotate", *options, "--output", "jsonpath={.spec.template}{'\\n'}"
    )
    assert list(map(json.loads, filter(None, printed.splitlines()))) == [
        each["spec"]["template"] for each in daemon_sets()
    ]


@pytest.mark.parametrize("daemons", daemon_sets(), ids=lambda each: each["metadata"]["name"])
def test_the_daemonsets_collector_sees_the_node(daemons):
    pod = daemons["spec"]["template"]["spec"]
    [container] = pod["containers"]
    sources = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: sources[mount["name"]] for mount in container["volumeMounts"]}
    environment = {each["name"]: each.get("value") for each in container["env"]}
    assert mounts.pop(environment["TELEMETRY_SPOOL"]) == "/tmp"
    assert mounts.pop(f"/host/{POD_LOGS}") == f"/{POD_LOGS}"
    assert mounts == {path: path for path in ("/sys", "/sys/fs/cgroup")}
    assert pod["hostNetwork"]
    assert container["image"].endswith(f":{VERSION}")
    assert set(re.findall(r"\$\((\w+)\)", " ".join(container["args"]))) <= environment.keys()
    flags = vars(build_parser().parse_args(container["args"]))
    assert (flags["collect.containers"], flags["collect.host_root"]) == (True, "/host")
    for address in ("192.0.2.1", "2001:db8::1"):
        listen = flags["collect.listen"].replace("$(NODE_IP)", address)
        assert listen_address(listen) == (address, container["ports"][0]["containerPort"])


@pytest.mark.parametrize("daemons", daemon_sets(), ids=lambda each: each["metadata"]["name"])
def test_the_podmonitor_selects_the_daemonsets_port_under_the_job_that_alerts_expect(daemons):
    [monitor] = documents("kubernetes/podmonitor.yml")
    pod, [endpoint] = daemons["spec"]["template"], monitor["spec"]["podMetricsEndpoints"]
    assert monitor["metadata"]["namespace"] == daemons["metadata"]["namespace"]
    [rule] = monitor["spec"]["selector"]["matchExpressions"]
    assert pod["metadata"]["labels"][rule["key"]] in rule["values"]
    assert endpoint["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    set_to = {rule.get("targetLabel"): rule.get("replacement") for rule in endpoint["relabelings"]}
    assert f'up{{job="{set_to["job"]}"}}' in RULE_FILES[1].read_text()


def test_promtool_accepts_the_scrape_config_and_its_rules():
    report = checked("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert f"SUCCESS: {len(RULE_FILES)} rule files found" in report
    assert "WARNING" not in report
    assert "FAILED" not in checked("promtool", "check", "rules", "--lint-fatal", *RULE_FILES)
    [group] = json.loads((DEPLOY / "prometheus/targets.json").read_text())
    assert group["targets"] == [f"127.0.0.1:{DEFAULT_PORT}"]
