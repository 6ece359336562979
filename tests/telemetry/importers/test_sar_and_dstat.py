"""sar and dstat. The files in `captured` are from sysstat 12.6.1, dstat 0.7.4 and pcp 6.0.3."""

import random
from pathlib import Path

import pytest

from collectors import metrics
from tests.telemetry.importers.samples import START, at, lines

CASES, CAPTURED = Path(__file__).parents[2] / "cases", Path(__file__).with_name("captured")
RECEIVED = "mean_receive_bytes_per_second"
LINK_HEADING = "IFACE rxpck/s txpck/s rxkB/s txkB/s"
KIBIBYTE = 1024


def sar(seconds=range(31), links=(("eth0", 1000),), form="%H:%M:%S", date="2024-03-05"):
    first, *later = seconds
    rows = (f"{at(n, form)} {link} 9.00 9.00 {rate} 5.00" for n in later for link, rate in links)
    head = f"Linux 6.1.0 (gpu1) \t{date} \t_x86_64_\t(8 CPU)\n\n{at(first, form)} {LINK_HEADING}"
    return lines([head], rows, ["Average: eth0 9.00 9.00 77777.00 5.00"])


def dstat(rows, program="Dstat 0.7.4", flags="", titles='"net/total",', names='"recv","send"'):
    head = [
        f'"{program} CSV output"\n"Host:","gpu1",,,,"User:","someone"',
        f'"Cmdline:","dstat {flags}",,,,"Date:","05 Mar 2024 12:00:00 UTC"',
        f'"system",{titles}\n"time",{names}',
    ]
    return lines(head, (f"{at(n, '%d-%m %H:%M:%S')},{row}" for n, row in enumerate(rows)))


def rate(user, metric, **labels):
    (node,) = user.run().nodes
    return node.counters.rate(metric, node.span, **labels)


def test_sar_case_gives_its_rate_and_the_speed_that_its_utilization_implies(user):
    found = user.imports((CASES / "sar.txt").read_text())
    assert found["counters"][RECEIVED] == pytest.approx(116.7e6, rel=0.003)
    assert (found["node"], found["steps"], found["notes"]) == ("node1", None, [])
    (node,) = user.run().nodes
    assert node.counters.mean(metrics.LINK_SPEED, node.span) == pytest.approx(1e9 / 8)


def test_dstat_case_gives_its_rate_and_cpu(user):
    found = user.imports((CASES / "dstat.csv").read_text())
    assert found["counters"][RECEIVED] == pytest.approx(117e6, rel=0.003)
    assert found["counters"]["mean_cpu_busy"] == pytest.approx(0.25)
    assert found["steps"] is None


@pytest.mark.parametrize("path", sorted(CAPTURED.glob("sa*")), ids=lambda path: path.name)
def test_every_form_of_one_real_capture_gives_the_averages_that_sar_prints(user, path):
    found = user.imports(path.read_bytes())
    assert (found["node"], found["damaged"], found["end"] - found["start"]) == ("node1", 0, 5)
    assert found["start"] == 1798629229
    assert found["counters"]["mean_cpu_busy"] == pytest.approx(0.028, abs=0.001)
    assert rate(user, metrics.CPU_SECONDS) == pytest.approx(2, rel=0.01)
    read = rate(user, metrics.DISK_BYTES, operation="read")
    assert read == pytest.approx(271.2 * KIBIBYTE, rel=0.02)
    assert rate(user, metrics.BUSIEST_CPU_SECONDS) == pytest.approx(0.03, abs=0.001)


def test_pcp_dstat_counts_its_disks_in_kibibytes(user):
    user.imports((CAPTURED / "pcp-dstat.csv").read_bytes())
    written = rate(user, metrics.DISK_BYTES, operation="write")
    assert written == pytest.approx(607.865 * KIBIBYTE / 4)


def test_first_row_of_dstat_is_left_out_as_it_is_the_mean_since_boot(user):
    found = user.imports((CAPTURED / "dstat-screen.txt").read_bytes())
    assert found["counters"]["mean_cpu_busy"] == pytest.approx(0.0025)
    assert rate(user, metrics.DISK_BYTES) == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" recv  send\n" + " 112M  900B\n" * 9, 112 * KIBIBYTE**2),
        (" recv  send\n" + " 800M  900b\n" * 9, 100e6),
    ],
    ids=["bytes", "bits"],
)
def test_screen_units_are_read(user, text, expected):
    assert user.imports("-net/total-\n" + text)["counters"][RECEIVED] == expected


def test_screen_of_dool_is_in_bits(user):
    head = "┄┄net/eth0┄ ┄┄┄net/ib0┄┬┄┄┄┄┄system┄┄┄┄\n recv  send  recv  send│      time     \n"
    rows = (f"  80M   80M┊ 800M  800M│{at(n, '%b-%d %H:%M:%S')}" for n in range(9))
    found = user.imports(head + lines(rows))
    assert (found["counters"]["busiest_interface"], found["counters"][RECEIVED]) == ("ib0", 100e6)


@pytest.mark.parametrize(
    ("program", "flags", "expected"),
    [("dool 1.3.1", "", 1e6), ("dool 1.3.1", "--bytes", 8e6), ("dool 1.2.0", "", 8e6)],
)
def test_csv_of_dool_is_in_bits_from_the_version_that_made_it_so(user, program, flags, expected):
    assert user.imports(dstat(["8000000,0"] * 9, program, flags))["counters"][RECEIVED] == expected


@pytest.mark.parametrize("form", ["%H:%M:%S", "%I:%M:%S %p", "%I:%M:%S %p UTC", "%H.%M.%S"])
def test_sar_runs_on_through_midnight(user, form):
    found = user.imports(sar(range(0, 50 * 3600, 600), form=form))
    assert (found["start"], found["end"], found["damaged"]) == (START, START + 179_400, 0)


def test_each_report_of_a_daily_file_starts_again_on_its_first_day(user):
    seconds = range(11 * 3600, 14 * 3600, 600)
    cpu = [f"{at(seconds[0], '%T')} CPU %user %idle"]
    cpu += [f"{at(n, '%T')} all 25.00 75.00" for n in seconds[1:]]
    found = user.imports(sar(seconds) + lines(cpu))
    assert (found["start"], found["end"]) == (START + seconds[0], START + seconds[-1])
    assert found["counters"]["mean_cpu_busy"] == 0.25


def test_time_across_a_restart_is_not_filled_with_traffic(user):
    again = sar(range(5000, 5011), [("eth0", 4000)]).partition("\n")[2]
    found = user.imports(f"{sar(range(11))}{at(4000, '%T')} LINUX RESTART (8 CPU)\n{again}")
    assert (found["counters"][RECEIVED], found["damaged"]) == (2500 * KIBIBYTE, 0)
    moved = rate(user, metrics.LINK_BYTES, direction="receive") * 5010
    assert moved == pytest.approx(50_000 * KIBIBYTE)


def test_date_that_may_be_read_two_ways_is_reported(user):
    assert "Its date, 03/05/24, is read as" in user.imports(sar(date="03/05/24"))["notes"][0]


def test_one_layer_of_stacked_links_is_counted(user):
    user.imports(sar(links=[("bond0", 2000), ("eth0", 1000), ("eth1", 1000), ("bond0.7", 2000)]))
    assert rate(user, metrics.LINK_BYTES, direction="receive") == pytest.approx(2000 * KIBIBYTE)


@pytest.mark.parametrize("veth", ["eni4f1c2d3e5a6", "gke0a1b2c3d4e5", "azv1a2b3c4"])
def test_nodes_end_of_a_pods_veth_is_not_counted(user, veth):
    found = user.imports(sar(links=[(veth, 2000), ("ens5", 1990)]))
    assert found["counters"]["busiest_interface"] == "ens5"
    assert rate(user, metrics.LINK_BYTES, direction="receive") == pytest.approx(1990 * KIBIBYTE)


@pytest.mark.parametrize(("own", "expected"), [(900, 900), (10, 1000)])
def test_total_of_dstat_is_not_added_to_its_parts(user, own, expected):
    names = '"recv","send","recv","send"'
    user.imports(dstat([f"{own},0,1000,0"] * 9, titles='"net/eth0",,"net/total",', names=names))
    assert rate(user, metrics.LINK_BYTES) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (bytes.fromhex("96d575210c06010050010000"), "sadf -d FILE"),
        (sar() + sar().replace("gpu1", "gpu2"), "both gpu1 and gpu2"),
        ("# hostname;interval;timestamp;CPU;%idle[...];IFACE;rxpck/s[...]\n", "with -h"),
    ],
    ids=["binary", "two nodes", "one long row"],
)
def test_what_cannot_be_read_is_refused_with_the_remedy(user, content, advice):
    status, said = user.type("import", "job", user.save("file", content))
    assert (status, advice in said) == (1, True)


def corrupted(row, chance):
    """A row with one fault of a kind that files really have."""
    digits = [place for place, character in enumerate(row) if character.isdigit()]
    place = chance.choice(digits)
    return chance.choice(
        [
            row[:place],
            row[place:],
            row[:place] + str(chance.randrange(10)) + row[place + 1 :],
            row[:place] + "9" * chance.choice([1, 3, 20]) + row[place:],
            row[:place] + chance.choice(["nan", "-", "\x00", "x y", ","]) + row[place + 1 :],
            row.replace(".", "", chance.randrange(1, 9)),
            row + row,
            f"{row}\n{row}",
        ]
    )


@pytest.mark.parametrize("name", ["sar.txt", "dstat.csv"])
def test_one_corrupt_row_moves_no_figure_unannounced(user, name):
    rows, chance = (CASES / name).read_text().splitlines(), random.Random(16)

    def read(text, run_id):
        found = user.imports(text, run_id=run_id)
        figures = {key: each or 0 for key, each in found["counters"].items() if "mean" in key}
        figures["seconds"] = found["end"] - found["start"]
        return figures, (found["damaged"], found["notes"])

    clean, said = read(lines(rows), "clean")
    for trial in range(80):
        place = chance.choice([5, len(rows) - 1, *chance.sample(range(5, len(rows)), 4)])
        row = corrupted(rows[place], chance)
        figures, now_said = read(lines(rows[:place], [row], rows[place + 1 :]), f"job{trial}")
        assert now_said != said or figures == pytest.approx(clean, rel=0.05), row
