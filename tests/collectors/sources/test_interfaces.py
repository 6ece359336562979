import pytest

from collectors.metrics import LINK_BYTES, LINK_DROPS, LINK_SPEED
from collectors.sources.interfaces import Interfaces
from tests.collectors.sources.readings import read, write

CARD = {"device/vendor": "0x15b3"}
IPOIB = {**CARD, "type": 32}
PORT = "sys/class/infiniband/mlx5_0/ports/1/counters"


def over(*lower):
    return {f"lower_{name}/type": 1 for name in lower}


def node(root, links, default_route="none"):
    """Each link has received 1000 bytes and sent 2000, and has dropped 3 and 4 packets."""
    links = {"lo": {"type": 772, "operstate": "unknown"}, **links}
    rows = [f"{name:>6}:1000 10 1 3 0 0 0 0 2000 20 2 4 0 0 0 0" for name in links]
    routes = ["Iface\tDestination", f"{default_route}\t00000000", "docker0\t000011AC"]
    write(root, {"proc/net/dev": "\n".join(["Inter-|", " face |", *rows])})
    write(root, {"proc/net/route": "\n".join(routes)})
    for name, files in links.items():
        write(root / "sys/class/net" / name, {"type": 1, "operstate": "up", **files})
    return Interfaces(root / "proc", root / "sys")


def counted(source):
    links = set(read(source).by(LINK_BYTES, "link"))
    assert set(source.snapshot()()) == links
    return links - {"lo"}


def test_card_gives_bytes_drops_and_speed(tmp_path):
    source = node(tmp_path, {"eth0": {**CARD, "speed": 100_000}})
    values = read(source)
    assert values.by(LINK_BYTES, "direction", link="eth0") == {"receive": 1000, "transmit": 2000}
    assert values.by(LINK_DROPS, "direction", link="eth0") == {"receive": 3, "transmit": 4}
    assert values.by(LINK_SPEED, "link") == {"eth0": 12.5e9}
    assert source.snapshot()() == {"lo": (1000, 2000), "eth0": (1000, 2000)}


def test_bridge_on_a_vlan_on_a_bond_is_counted_once_on_the_cards(tmp_path):
    stack = {"bond0": over("eth0", "eth1"), "bond0.7": over("bond0"), "br0": over("bond0.7")}
    assert counted(node(tmp_path, {"eth0": CARD, "eth1": CARD, **stack}, "br0")) == {"eth0", "eth1"}


def test_host_leaves_out_its_containers_interfaces(tmp_path):
    links = {"eth0": CARD, "docker0": {}, "veth1a": {}, "cni0": over("veth1a")}
    assert counted(node(tmp_path, links, "eth0")) == {"eth0"}


def test_host_leaves_out_a_pods_veth_whatever_its_name_and_speed(tmp_path):
    veths = {name: {"speed": 10_000} for name in ("eni4f1c2d3e5a6", "gke0a1b2", "worker-5e6f7a")}
    assert counted(node(tmp_path, {"ens5": CARD, **veths}, "ens5")) == {"ens5"}


def test_tunnel_that_holds_the_default_route_is_counted_on_the_card(tmp_path):
    assert counted(node(tmp_path, {"eth0": CARD, "tun0": {"type": 65534}}, "tun0")) == {"eth0"}


def test_container_counts_its_veth_but_not_the_speed_that_it_claims(tmp_path):
    source = node(tmp_path, {"eth0": {"speed": 10_000}})
    assert counted(source) == {"eth0"}
    assert read(source).one(LINK_SPEED) is None


def test_pod_with_a_card_of_its_own_still_counts_its_veth(tmp_path):
    assert counted(node(tmp_path, {"eth0": {}, "net1": CARD}, "eth0")) == {"eth0", "net1"}


def test_ipoib_is_left_to_the_rdma_port(tmp_path):
    write(tmp_path / PORT, {"port_rcv_data": 1, "port_xmit_data": 1})
    assert counted(node(tmp_path, {"eth0": CARD, "ib0": IPOIB})) == {"eth0"}


def test_host_with_only_ipoib_is_not_taken_for_a_container(tmp_path):
    write(tmp_path / PORT, {"port_rcv_data": 1, "port_xmit_data": 1})
    assert counted(node(tmp_path, {"ib0": IPOIB, "veth1a": {}}, "ib0")) == set()


@pytest.mark.parametrize("counters", [{}, {"port_rcv_data": "N/A (no PMA)"}])
def test_ipoib_is_counted_where_no_rdma_port_counts_it(tmp_path, counters):
    write(tmp_path / PORT, counters)
    assert counted(node(tmp_path, {"eth0": CARD, "ib0": IPOIB})) == {"eth0", "ib0"}


@pytest.mark.parametrize("speed", [-1, 0, 65535, 4294967295, ""])
def test_unknown_speed_is_left_out(tmp_path, speed):
    values = read(node(tmp_path, {"eth0": {**CARD, "speed": speed}}))
    assert values.one(LINK_SPEED) is None
    assert values.one(LINK_BYTES, link="eth0", direction="receive") == 1000


def test_link_is_counted_from_when_it_comes_up(tmp_path):
    source = node(tmp_path, {"eth0": CARD, "eth1": {**CARD, "operstate": "down"}})
    assert counted(source) == {"eth0"}
    write(tmp_path, {"sys/class/net/eth1/operstate": "up"})
    assert counted(source) == {"eth0", "eth1"}


def test_link_that_vanishes_between_reads_does_not_stop_fast_sampling(tmp_path):
    source = node(tmp_path, {"eth0": CARD, "eth1": CARD})
    read(source)
    node(tmp_path, {"eth0": CARD})
    assert set(source.snapshot()()) == {"lo", "eth0"}


def test_links_are_counted_without_sysfs(tmp_path):
    node(tmp_path, {"eth0": CARD})
    assert counted(Interfaces(tmp_path / "proc", tmp_path / "missing")) == {"eth0"}
