"""Two clusters in one real server, with the labels that Thanos or Mimir would give them."""

import re
from functools import partial

import pytest

from dashboards.repository import RunRepository
from telemetry.settings import Settings, settings_file
from telemetry.stores.prometheus import Prometheus
from telemetry.stores.prometheus.cache_name import cache_name
from tests.telemetry.prometheus.gateways import form_of, forwarded, gateway
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.prometheus.scrapes import prometheus_with, scrapes, victoria_with
from tests.telemetry.prometheus.test_pods import START, WORKING, pod
from tests.telemetry.prometheus.test_unwrapped import GIGABIT, gpus, node
from tests.testbed import kept

TIMES = ("--start", f"{START + 10:.0f}", "--end", f"{START + 870:.0f}")
ODD = 'a"} or up{b=~".*\\ é,\'|'


def labelled(samples, later=0, **labels):
    return [(when + later, name, own | labels, value) for when, name, own, value in samples]


def job(run_id, *nodes, load="working", begins=60, **more):
    own = SlurmJob(run_id, START + begins, START + 840, dict.fromkeys(nodes, (0,)), load, **more)
    return list(history([own], START, START + 900, gpus_per_node=1))


def two(label, east, west):
    return labelled(east, **{label: "east"}) + labelled(west, **{label: "west"})


def busy_link(name, **more):
    return node(name, traffic=0.85 * GIGABIT, **more)


def busy_disk(name, **more):
    return node(name, iowait=0.25, read=5e7, **more)


def replicated(samples, *labels):
    samples = list(samples)
    return [
        each
        for number in (0, 1)
        for each in labelled(samples, 6 * number, **dict.fromkeys(labels, f"{number}"))
    ]


def generated():
    yield from two("cluster", busy_link("same"), busy_disk("same"))
    yield from two("site", busy_link("moved", instance="10.0.0.1"), busy_disk("moved"))
    yield from replicated(two("fleet", busy_link("odd"), busy_disk("odd")), "a_replica")
    yield from labelled(gpus("cards", **WORKING), k8s_cluster="east")
    yield from labelled(gpus("cards", DEV_GPU_UTIL=5), k8s_cluster="west")
    yield from two("cluster", pod("wmt-0", gpus=1, dcgm=WORKING), pod("wmt-0", cores=3.9))
    yield from two("cluster", pod("bert-a", gpus=1, dcgm=WORKING), pod("bert-b", cores=3.9))
    yield from two("fleet", pod("t5-0", gpus=1, dcgm=WORKING), pod("t5-0", traffic=1e8))
    yield from two("cluster", job("1", "a"), job("2", "a", load="starved"))
    yield from two("cluster", job("3", "b"), job("3", "c", load="starved", owner="ben"))
    yield from two("site", job("4", "d"), job("4", "e", load="starved", begins=300))
    yield from two("fleet", job("5", "f", rdma_rate=1e6), job("6", "f", rdma_rate=12e9))
    spread = job("7", "g", "h")
    yield from two("cluster", *([s for s in spread if s[2]["node"] == name] for name in "gh"))
    yield from labelled(job("8", "i"), cluster="north")
    yield from labelled(job("9", "j"), cluster=ODD)
    yield from labelled(replicated(job("10", "k", rdma_rate=1e6), "replica", "dc"), cluster="east")
    yield from replicated(busy_link("twice"), "prometheus", "job", "site")
    # The site began to label its series, and one scraper goes on without.
    yield from busy_link("relabelled")
    yield from (s for s in labelled(busy_link("relabelled"), cluster="east") if s[0] > START + 400)
    for when, name, labels, value in replicated(busy_link("rebooted"), "replica"):
        since_boot = when - START - 6 * int(labels["replica"])
        if "_total" in name and since_boot > 700:
            value *= 1 - 700 / since_boot
        if labels["replica"] == "0" or not 100 < since_boot < 800:
            yield when, name, labels, value


@pytest.fixture(
    scope="module",
    params=[prometheus_with, pytest.param(victoria_with, marks=pytest.mark.extended)],
)
def url(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clusters")
    runs = (
        scrapes(kept.unpack(name, folder / name), "wrapped", START, 2)
        for name in ("link-ddp", "disk")
    )
    with request.param(folder, [*generated(), *two("cluster", *runs)]) as url:
        yield url


@pytest.fixture
def diagnosed(typed, url):
    def run(what, *words):
        times = TIMES if "--nodes" in what else ("--namespace", "team") if "--pod" in what else ()
        return typed("diagnose", *what.split(), "--json", "--prometheus", url, *times, *words)

    return run


@pytest.mark.parametrize(
    ("what", "clash", "label", "verdict"),
    [
        ("wrapped", "a run or job 'wrapped'", "cluster", "network"),
        ("1", "a node 'a'", "cluster", "compute"),
        ("3", "a run or job '3'", "cluster", "compute"),
        ("4", "a run or job '4'", "site", "compute"),
        ("5", "a node 'f'", "fleet", "compute"),
        ("--nodes same", "a node 'same'", "cluster", "network"),
        ("--nodes moved", "a node 'moved'", "site", "network"),
        ("--nodes odd", "a node 'odd:9100'", "fleet", "network"),
        ("--nodes cards", "a node 'cards'", "k8s_cluster", "compute"),
        ("--pod wmt-*", "a pod 'wmt-0'", "cluster", "compute"),
        ("--pod bert-*", "these pods", "cluster", "compute"),
        ("--pod t5-*", "a pod 't5-0'", "fleet", "compute"),
    ],
)
def test_clash_is_refused_and_the_suggested_match_gives_one_clusters_verdict(
    diagnosed, what, clash, label, verdict
):
    said = f"has {clash} in more than one cluster: the label {label} is 'east', 'west'."
    with pytest.raises(RuntimeError, match=re.escape(said)) as refusal:
        diagnosed(what)
    advice = re.search(r"as in (--match) (\S+)\.", str(refusal.value)).groups()
    assert diagnosed(what, *advice)["verdict"] == verdict


@pytest.mark.parametrize("what", ["wrapped", "2", "3", "--nodes same"])
def test_other_cluster_has_its_own_verdict(diagnosed, what):
    assert diagnosed(what, "--match", "cluster=west")["verdict"] == "io"


@pytest.mark.parametrize("command", ["runs", "diagnose latest", "compare 8 3", "archive 3"])
def test_every_command_refuses(typed, url, command):
    with pytest.raises(RuntimeError, match=r"the label cluster is 'east', 'west'.* --match"):
        typed(*command.split(), "--prometheus", url)


def test_every_query_of_every_command_has_the_match(typed, url):
    queries = set()

    def answer(_, path, body):
        queries.add(form_of(body)["query"])
        return forwarded(url + path, form_of(body))

    with gateway(answer) as front:
        flags = ("--prometheus", front, "--match", "cluster=east")
        typed("compare", "wrapped", "wrapped", *flags)
        typed("archive", "3", *flags)
        typed("diagnose", "--nodes", "same", *TIMES, *flags)
        typed("diagnose", "--namespace", "team", "--pod", "wmt-0", *flags)
        rows = typed("runs", *flags).splitlines()[1:]
        settings = Settings({"prometheus.url": front, "prometheus.match": "cluster=east"}, {})
        Prometheus(settings, None).cluster()
    assert {row.split()[0] for row in rows} == {"wrapped", "1", "3", "7", "10"}
    metrics = r"\b(?:(?:telemetry|node|container|kube|DCGM)_\w+|up\b)(.{0,15})"
    assert set(re.findall(metrics, " ".join(queries))) == {'{cluster="east"'}


def test_dashboard_says_why_and_shows_one_cluster_with_a_match(url, tmp_path):
    def nodes(match):
        settings = Settings({"prometheus.url": url, "prometheus.match": match}, {})
        states, problems = RunRepository(tmp_path, partial(Prometheus, settings, None)).cluster()
        return [state.node.name for state in states], " ".join(problems)

    assert "--match cluster=east" in nodes("")[1]
    assert nodes("cluster=north") == (["i"], "")


def test_clusters_whose_names_differ_need_no_match(typed, url, diagnosed):
    assert diagnosed("8")["verdict"] == "compute"
    rows = typed("runs", "--prometheus", url, "--match", 'cluster!~"east|west|"').splitlines()
    assert {row.split()[0] for row in rows[1:]} == {"8", "9"}


@pytest.mark.parametrize("name", ["twice", "relabelled", "rebooted"])
def test_scrapers_of_the_same_node_are_one_cluster(diagnosed, name):
    found = diagnosed(f"--nodes {name}")
    assert (found["verdict"], found["nodes"][0]["cpu_busy"]) == ("network", pytest.approx(0.1, 0.2))


def test_replicas_in_two_places_see_one_job(diagnosed):
    found = diagnosed("10")
    assert (found["verdict"], found["allocation"]["gpus"], found["coverage"]) == ("compute", 1, 1)


def test_listing_the_values_joins_a_jobs_nodes_but_never_two_of_one_name(diagnosed):
    both = ("--match", "cluster=~east|west")
    assert diagnosed("7", *both)["allocation"]["gpus"] == 2
    with pytest.raises(RuntimeError, match="a node 'a' in more than one cluster"):
        diagnosed("1", *both)


def test_value_stays_text_and_a_match_that_finds_nothing_is_named(diagnosed):
    assert diagnosed("9", "--match", f"cluster=`{ODD}`")["verdict"] == "compute"
    with pytest.raises(RuntimeError, match=r"there is no run '8' .* matching \{cluster=.eats"):
        diagnosed("8", "--match", "cluster=eats")


def test_match_comes_from_the_settings_and_an_empty_flag_overrules_it(diagnosed):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text("[prometheus]\nmatch = 'cluster=\"west\"'")
    assert diagnosed("3")["verdict"] == "io"
    assert diagnosed("8", "--match", "")["verdict"] == "compute"


def test_each_tenant_and_match_has_a_cache_of_its_own():
    choices = ({}, {"prometheus.tenant": "a"}, {"prometheus.match": "a=b"})
    assert len({cache_name(Settings(flags, {})) for flags in choices}) == 3
