"""The record that `report` makes of the files of `check -o`."""

import html
import re
import shutil

import h5py
import pytest
from figures import FIXTURES
from test_report import HOSTILE, in_chromium, inspect, page_of

GPU_CHECKS = """processes xid ecc remapped-rows nvlinks nvlink-errors pcie-width pcie-generation
pcie-replays start bandwidth arithmetic gemm host-to-gpu gpu-to-host training-step throttling
memory-pattern training-rate peer-copy""".split()
NODE_CHECKS = "gpus allreduce allgather reduce-scatter alltoall broadcast sendrecv network".split()
RATES = {"bandwidth": (3024, "GB/s"), "gemm": (648, "TFLOP/s"), "allreduce": (470, "GB/s")}
ADVICE = "Reseat the card, and check its slot, its riser and the BIOS."
CARD = "NVIDIA H100 80GB HBM3"


def write_check(program, name, hosts, outcomes=None, started="2027-01-01T00:00:00Z", serial="165"):
    """Made-up nodes of eight GPUs, as docs/format.md lays them out. `outcomes` has the status and
    the message of rows that do not pass, by host, GPU (None for the node) and check."""
    gpus, rows = [], []
    for node, host in enumerate(hosts):
        for slot in [*range(8), None]:
            gpu = {"host": host, "gpu": "", "uuid": "", "pci_address": ""}
            if slot is not None:
                uuid = f"GPU-{serial}{node:04x}{slot}-1c2d-4e5f-8a9b-0c1d2e3f4a5b"
                gpu |= {"gpu": CARD, "uuid": uuid, "pci_address": f"0000:1{slot}:00.0"}
                marks = {"serial": f"{serial}{node:09}{slot}", "vbios": "96.00.99.00.01"}
                gpus.append(gpu | marks | {"driver": "580.95.05"})
            for check in NODE_CHECKS if slot is None else GPU_CHECKS:
                usual = ("skip", "The kernel's log needs root.") if check == "xid" else ("pass", "")
                status, message = (outcomes or {}).get((host, slot, check), usual)
                rate, unit = RATES.get(check, (float("nan"), ""))
                advice = ADVICE if status == "fail" else ""
                share = 0.5 if advice else 1 - (node * 7 + (slot or 0)) % 5 / 100
                rows.append(
                    gpu
                    | {"check": check, "status": status, "unit": unit, "source": ""}
                    | {"message": f"{message} {advice}".strip(), "advice": advice}
                    | {"measured": rate * share, "expected": rate}
                )
    with h5py.File(program.folder / name, "w") as file:
        file.attrs.update(format="scalebench", format_version=1, complete=1, started=started)
        file.create_group("options").attrs["level"] = "standard"
        file.create_group("probes")
        for column in gpus[0]:
            file[f"system/{column}"] = [gpu[column] for gpu in gpus]
        for column in rows[0]:
            values = [row[column] for row in rows]
            if isinstance(values[0], str):
                places = {}
                values = [places.setdefault(value, len(places)) for value in values]
                file[f"checks/texts/{column}"] = list(places)
            file[f"checks/{column}"] = values
    return name


def cluster_with_two_bad_nodes(program, nodes):
    hosts = [f"gpu{number:04}" for number in range(1, nodes + 1)]
    outcomes = {
        ("gpu0007", 2, "pcie-width"): ("fail", "The link has 8 of its 16 lanes."),
        ("gpu0007", 2, "bandwidth"): ("fail", "50% of the expected rate."),
        ("gpu0019", None, "allreduce"): ("fail", "50% of the expected rate."),
    }
    return write_check(program, "check.h5", hosts, outcomes)


def text_of(page):
    return " ".join(html.unescape(re.sub("(?s)<style>.*?</style>|<.*?>", " ", page)).split())


def test_it_opens_with_the_count_and_gives_each_failure_its_remedy(scalebench):
    page = page_of(scalebench, cluster_with_two_bad_nodes(scalebench, 32))
    text = text_of(page.partition("<body>")[2])
    assert text.startswith("Acceptance record 30 of 32 nodes accepted. 2 failed.")
    failures = text.partition("Failures")[2].partition("Nodes against checks")[0]
    assert re.findall(r"gpu\d+", failures) == ["gpu0007", "gpu0019"]
    assert failures.count(f"What to do: {ADVICE}") == failures.count(ADVICE) == 3
    assert "0000:12:00.0, serial 1650000000062" in failures
    grid = re.findall("<tr><th>(gpu.*?)</th>(.*?)</tr>", page.partition('class="record"')[0])
    assert len(grid) == 32 and {cells.count("<td") for _, cells in grid} == {1 + 28}
    assert [(host, cells.count("✗")) for host, cells in grid[:3]] == [
        ("gpu0007", 2),
        ("gpu0019", 1),
        ("gpu0001", 0),
    ]
    assert "xid (256 skipped): The kernel's log needs root." in text
    assert f"32 nodes with 8 × {CARD}, VBIOS 96.00.99.00.01, driver 580.95.05" in text
    assert "gpu0032 1650000000310," in text


def test_nodes_with_the_same_marks_share_a_row_of_a_long_grid(scalebench):
    hosts = [f"n{number}.site" for number in range(1, 121)]
    name = write_check(scalebench, "in.h5", hosts, {("n7.site", 0, "ecc"): ("fail", "")})
    page = page_of(scalebench, name)
    assert re.findall("<tr><th>(.*?)</th><td", page) == ["n7.site", "group 1: 119 nodes"]
    assert "Group 1: n1.site to n6.site, n8.site to n120.site<" in page


def test_a_later_pass_forgives_a_failure_but_a_skip_does_not(scalebench):
    def verdict(*files):
        return re.search(r"\d+ of \d+ nodes accepted", page_of(scalebench, *files))[0]

    later = {"started": "2027-02-01T00:00:00Z"}
    failed = write_check(scalebench, "a.h5", ["a", "b"], {("a", 1, "ecc"): ("fail", "")})
    unsure = {("a", 1, "ecc"): ("skip", "")}
    skipped = write_check(scalebench, "skipped.h5", ["a"], unsure, **later)
    passed = write_check(scalebench, "passed.h5", ["a"], **later)
    replaced = write_check(scalebench, "replaced.h5", ["a"], unsure, serial="777", **later)
    assert verdict(failed) == verdict(failed, skipped) == "1 of 2 nodes accepted"
    assert verdict(passed, failed) == verdict(failed, replaced) == "2 of 2 nodes accepted"


def test_a_node_with_a_busy_gpu_is_not_accepted(scalebench):
    busy = {("b", 5, "training-step"): ("skip", "Another process uses the GPU.")}
    text = text_of(page_of(scalebench, write_check(scalebench, "in.h5", ["a", "b"], busy)))
    assert "1 of 2 nodes accepted. 1 could not be checked." in text
    assert "b could not be checked. GPU 0000:15:00.0: Another process" in text


def test_a_node_with_hidden_gpus_is_accepted_only_if_they_were_left_out_by_name(scalebench):
    with h5py.File(scalebench.folder / write_check(scalebench, "in.h5", ["a"]), "r+") as file:
        file["checks/measured"][-len(NODE_CHECKS)] = 16
    text = text_of(page_of(scalebench, "in.h5"))
    assert "0 of 1 nodes accepted" in text and "Only 8 of its 16 GPUs" in text
    with h5py.File(scalebench.folder / "in.h5", "r+") as file:
        file["options"].attrs["select-gpus"] = "H100"
    text = text_of(page_of(scalebench, "in.h5"))
    assert "1 of 1 nodes accepted" in text and "only the GPUs H100" in text


def test_a_file_of_the_first_release_gives_its_failures_and_rates(scalebench):
    old = shutil.copy(FIXTURES / "h100-check.h5", scalebench.folder)
    text = text_of(page_of(scalebench, old))
    assert "1 of 1 nodes accepted" in text and "but not its passes and skips" in text
    assert "TFLOP/s" in text and "0 passed" not in text
    with h5py.File(old, "r+") as file:
        file["alarms/kind"] = ["gpus"]
        file["alarms/text"] = ["dead: gpus failed. A GPU is missing."]
    assert "1 of 2 nodes accepted" in text_of(page_of(scalebench, old))
    assert "A GPU is missing." in scalebench("show", old, "--by", "check").stdout


def test_a_run_beside_a_check_gets_both_parts(scalebench):
    page = page_of(scalebench, write_check(scalebench, "in.h5", ["a"]), FIXTURES / "format_1.h5")
    assert page.index("1 of 1 nodes accepted") < page.index('id="scaling"')


def test_rows_that_point_past_their_texts_are_refused(scalebench):
    with h5py.File(scalebench.folder / write_check(scalebench, "in.h5", ["a"]), "r+") as file:
        file["checks/message"][3] = 99
    assert "checks/message" in scalebench("show", "in.h5", code=2).stderr


@pytest.mark.parametrize(("nodes", "most_pages"), [(1, 5), (32, 4), (1000, 25)])
def test_it_fits_a_phone_and_prints_briefly(scalebench, nodes, most_pages):
    scalebench("report", cluster_with_two_bad_nodes(scalebench, nodes), "-o", "report.html")
    assert inspect(scalebench, 390)["faults"] == []
    in_chromium(scalebench, "--print-to-pdf=out.pdf", (scalebench.folder / "report.html").as_uri())
    assert (
        0
        < len(re.findall(rb"/Type /Page\b", (scalebench.folder / "out.pdf").read_bytes()))
        <= most_pages
    )


def test_names_and_messages_stay_text(scalebench):
    name = write_check(scalebench, "in.h5", [HOSTILE], {(HOSTILE, 0, "ecc"): ("fail", HOSTILE)})
    scalebench("report", name, "-o", "report.html")
    seen = inspect(scalebench, 390)
    assert seen["faults"] == [] and "img" not in seen["tags"]
