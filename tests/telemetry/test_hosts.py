import pytest

from telemetry.errors import TelemetryError
from telemetry.text.hosts import MOST_HOSTS, expand_hosts, read_hostfile


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", []),
        ("b,a  c,\nd,", ["b", "a", "c", "d"]),
        ("gpu[08-10,20],login1", ["gpu08", "gpu09", "gpu10", "gpu20", "login1"]),
        ("gpu[9-11]", ["gpu9", "gpu10", "gpu11"]),
        ("gpu[1, 3].ib", ["gpu1.ib", "gpu3.ib"]),
        ("r[1-2]n[01-02]", ["r1n01", "r1n02", "r2n01", "r2n02"]),
        ("gpu2,gpu[1-3],gpu1", ["gpu2", "gpu1", "gpu3"]),
        ("ana@10.0.0.[1-2] fd00::1", ["ana@10.0.0.1", "ana@10.0.0.2", "fd00::1"]),
    ],
)
def test_lists_and_ranges_expand_in_order_without_repeats(text, hosts):
    assert expand_hosts(text) == hosts


@pytest.mark.parametrize(
    "text",
    ["gpu[1-", "gpu1]", "gpu[]", "gpu[4-1]", "gpu[a-c]", "gpu[[1]]", "-v", "a@-v", "a;b", "$(a)"],
)
def test_what_is_not_a_host_is_refused_by_name(text):
    with pytest.raises(TelemetryError) as refusal:
        expand_hosts(f"good,{text}")
    assert repr(text) in str(refusal.value)


@pytest.mark.parametrize("text", ["n[1-99999999999]", "r[1-999]n[1-999]", "a[1-60000],b[1-60000]"])
def test_a_huge_list_is_refused_with_the_limit(text):
    with pytest.raises(TelemetryError, match=f"{MOST_HOSTS:,} hosts"):
        expand_hosts(text)


@pytest.mark.parametrize(
    "content",
    [
        b"gpu1\ngpu1\ngpu2",
        b"# rack 1\ngpu1 slots=8 max-slots=8\n\n  gpu2\tslots = 8  # new\n",
        b"gpu1:8\ngpu2:8 binding=user:0,1\n",
        b"gpu[1-2] slots=4\n",
        b"\xef\xbb\xbfgpu1 slots=8\r\ngpu2 slots=8\r\n",
    ],
)
def test_hostfiles_of_every_launcher_give_the_same_hosts(tmp_path, content):
    (tmp_path / "hosts").write_bytes(content)
    assert read_hostfile(tmp_path / "hosts") == ["gpu1", "gpu2"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"gpu1\ngpu2 8\n", "line 2: 'gpu2 8' is not one host"),
        (b"gpu[1-\n", "line 1"),
        ("gpu1\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_an_unclear_hostfile_is_refused_with_the_place(tmp_path, content, complaint):
    (tmp_path / "hosts").write_bytes(content)
    with pytest.raises(TelemetryError, match=complaint):
        read_hostfile(tmp_path / "hosts")
