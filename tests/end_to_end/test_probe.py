"""probe, --explain, list gpus and --version, on the CPU device."""

import json
import statistics

import h5py
import pytest
from conftest import Program

# Bus bandwidth over algorithm bandwidth, on three ranks and on two.
BUS_SHARES = {
    "allreduce": {3: 4 / 3, 2: 1},
    "allgather": {3: 2 / 3, 2: 1 / 2},
    "reduce-scatter": {3: 2 / 3, 2: 1 / 2},
    "alltoall": {3: 2 / 3, 2: 1 / 2},
    "broadcast": {3: 1, 2: 1},
    "sendrecv": {3: 1, 2: 1},
}
PROBES = {"gemm", "fma", "memory", "complex-multiply", "occupancy", "transfer", *BUS_SHARES}


def rows(scalebench, view):
    return json.loads(scalebench("show", "out.h5", "--by", view, "--format", "json").stdout)


@pytest.fixture(scope="module")
def cases(module_scalebench):
    module_scalebench("probe", "--device", "cpu", "-o", "out.h5", ranks=3)
    return rows(module_scalebench, "probe")


def test_what_the_cpu_cannot_run_is_marked_and_the_rest_goes_on(cases):
    assert {case["probe"] for case in cases} == PROBES
    for case in cases:
        runs = case["probe"] in ("memory", "complex-multiply", *BUS_SHARES) or (
            case["probe"] == "gemm" and case["variant"] in ("fp64", "fp32")
        )
        assert case["status"] == ("ok" if runs else "unsupported")
        assert bool(case["reason"]) != runs
        assert (case["rate"] is not None) == runs
    assert {case["rank"] for case in cases if case["probe"] == "gemm"} == {0, 1, 2}


def test_rates_follow_from_the_times(cases):
    for case in cases:
        if case["status"] != "ok":
            continue
        seconds = case["milliseconds"] / 1e3
        if case["probe"] == "gemm":
            expected = 2 * case["size"] ** 3 / seconds / 1e12
        else:
            expected = case["size"] / seconds / 1e9
        if case["probe"] in BUS_SHARES:
            assert case["algorithm_gb_per_sec"] == pytest.approx(expected)
            expected *= BUS_SHARES[case["probe"]][case["gpus"]]
        assert case["rate"] == pytest.approx(expected, rel=0.02), case


def test_allreduce_starts_at_eight_bytes_for_each_count(cases):
    sums = [case for case in cases if case["probe"] == "allreduce"]
    assert {case["gpus"] for case in sums if case["size"] == 8} == {2, 3}


def test_max_size_is_the_last_size(scalebench: Program) -> None:
    options = "probe --device cpu --only alltoall --gpu-counts 2,3 --max-size 1.5k -o out.h5"
    scalebench(*options.split(), ranks=3)
    assert [(case["gpus"], case["size"]) for case in rows(scalebench, "probe")] == [
        *((2, size) for size in (8, 64, 512, 1536)),
        *((3, size) for size in (60, 504, 1536)),
    ]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--only", "gem"], "mean gemm"),
        (["--gpu-counts", "3"], "mpirun -np 3"),
        (["--max-size", "17G"], "from 8 bytes to 16G"),
        (["--max-size", "1M", "--only", "gemm"], "--only names none"),
    ],
)
def test_bad_usage_is_told_once_and_writes_nothing(scalebench, options, named):
    result = scalebench("probe", "--device", "cpu", "-o", "out.h5", *options, ranks=2, code=2)
    assert result.stderr.count(named) == 1
    assert not list(scalebench.folder.glob("*.h5"))


def test_strict_fails_when_nothing_was_measured(scalebench):
    result = scalebench("probe", "--device", "cpu", "--only", "allreduce,fma", "--strict", code=1)
    assert "nothing was checked" in result.stderr


@pytest.mark.parametrize("slow", [[], [2], [1, 3]])
def test_of_four_hosts_only_those_with_a_slow_link_are_named(scalebench, four_hosts, slow):
    rates = " ".join("300" if host in slow else "800" for host in range(4))
    scalebench.script_time(SCRIPTED_GFLOPS=10, SCRIPTED_MBIT=rates)
    options = "probe --device cpu --only allreduce --gpu-counts 1 -o out.h5 --strict"
    command = [*four_hosts, *scalebench.command(*options.split())]
    printed = scalebench.run(command, code=3 if slow else 0).stdout
    with h5py.File(scalebench.folder / "out.h5") as file:
        stored = " ".join(file["alarms/text"].asstr()[:]) if "alarms" in file else ""
    in_json = " ".join(row["alarms"] or "" for row in rows(scalebench, "gpu"))
    for said in (printed, stored, in_json):
        assert [host for host in range(4) if f"host{host} is slow" in said] == slow


def test_explain_profiles_the_whole_step_and_says_what_bounds_it(scalebench):
    run = "--device cpu --model resnet20 --batch-size 4 --steps 10 --warmup 1 --explain -o out.h5"
    assert "is bound mostly by" in scalebench(*run.split(), ranks=2).stdout
    assert "is bound mostly by" in scalebench("show", "out.h5").stdout
    layers = rows(scalebench, "layer")
    (curve,) = h5py.File(scalebench.folder / "out.h5")["curves"].values()
    for gpus in (1, 2):
        stored = curve[f"points/{gpus}"]
        own = [layer for layer in layers if layer["gpus"] == gpus]
        assert sum(layer["flops"] for layer in own) == pytest.approx(stored.attrs["step_flops"])
        assert {layer["phase"] for layer in own} == {"forward", "backward", "update"}
        assert stored.attrs["one_stream_step_ms"] > 0
        assert 0 < statistics.median(layer["roofline_share"] for layer in own) <= 1


def test_list_gpus_gives_ratios_to_the_first(scalebench):
    assert "208/144 = 1.44" in " ".join(scalebench("list", "gpus", "C2070", "k20").stdout.split())
    listed = scalebench("list", "gpus", "1080ti", "NVIDIA TITAN V", "--format", "json").stdout
    first, second = json.loads(listed)
    assert (first["fp32_tflops_ratio"], first["tensor_tflops"]) == (1, None)
    assert second["launch_price_usd_ratio"] == pytest.approx(2999 / 699)
    assert "voodoo" in scalebench("list", "gpus", "voodoo", code=2).stderr


def test_version_names_the_libraries(scalebench):
    assert "HDF5" in scalebench("--version").stdout
