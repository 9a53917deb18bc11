import os
import random
import re
import resource
import subprocess

import h5py
import pytest
from figures import FIXTURES, rows_of, write_csv

TF_CNN, HOROVOD, MXNET, NCCL = (
    (FIXTURES / f"{name}.log").read_text() for name in ("tf_cnn", "horovod", "mxnet", "nccl_tests")
)
UNFINISHED = TF_CNN.split("total images")[0]
NO_MEMORY = "ResourceExhaustedError: OOM when allocating tensor\n"
CLEAN = "gpu,model,gpus,images_per_sec\nTitan V,resnet50,1,300.5\nTitan V,resnet50,8,2234\n"


def imported(scalebench, text, *options, by="point"):
    (scalebench.folder / "in").write_bytes(text.encode())
    scalebench("import", "in", "-o", "out.h5", "--overwrite", *options)
    return rows_of(scalebench, "show", "out.h5", "--by", by)


def refusal(scalebench, text):
    (scalebench.folder / "in").write_bytes(text if isinstance(text, bytes) else text.encode())
    message = scalebench("import", "in", "-o", "out.h5", code=2).stderr
    assert not (scalebench.folder / "out.h5").exists()
    return message


def cells(rows, columns):
    return [tuple(row[column] for column in columns.split()) for row in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TF_CNN, ("TITAN V", "resnet50_v1", None, 2, 32, 500.25)),
        (TF_CNN.replace("\n", "\r\n"), ("TITAN V", "resnet50_v1", None, 2, 32, 500.25)),
        (
            "$ python tf_cnn_benchmarks.py --use_fp16\n" + TF_CNN.replace("net50", "net50_v1.5"),
            ("TITAN V", "resnet50", "fp16", 2, 32, 500.25),
        ),
        (
            TF_CNN.replace("64 global", "256 global"),
            ("TITAN V", "resnet50_v1", None, 8, 32, 500.25),
        ),
        (NO_MEMORY.lower() + TF_CNN, ("TITAN V", "resnet50_v1", None, 2, 32, 500.25)),
        (
            "".join(f"{rank}: {line}" for line in TF_CNN.splitlines(True) for rank in (0, 1)),
            ("TITAN V", "resnet50_v1", None, 2, 32, 500.25),
        ),
        (
            re.sub(" +", " ", TF_CNN).replace(".25", ""),
            ("TITAN V", "resnet50_v1", None, 2, 32, 500),
        ),
        (HOROVOD, (None, "resnet50", None, 8, 32, 1200)),
        (MXNET, (None, "resnet110", "fp16", 2, 256, 2000)),
    ],
)
def test_a_log_gives_its_point(scalebench, text, expected):
    rows = imported(scalebench, text)
    assert cells(rows, "gpu model precision gpus batch_size images_per_sec") == [expected]
    assert cells(rows, "status source") == [("ok", "imported")]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (TF_CNN.replace("7.500", "nan"), "invalid"),
        (TF_CNN.replace("500.25", "0.00"), "invalid"),
        ("Skipping registering GPU devices...\n" + TF_CNN, "invalid"),
        (UNFINISHED + NO_MEMORY, "out_of_memory"),
        (HOROVOD.split("Iter")[0] + "RuntimeError: CUDA out of memory.", "out_of_memory"),
        (MXNET.replace("accuracy=0.250000", "cross-entropy=nan"), "invalid"),
        (MXNET + "cudaMalloc failed: out of memory\n", "out_of_memory"),
    ],
)
def test_a_failed_run_has_a_status_and_no_rate(scalebench, text, status):
    assert cells(imported(scalebench, text), "status images_per_sec") == [(status, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TF_CNN.replace("training", "forward only"), "inference"),
        (TF_CNN.replace("training", "BenchmarkMode.EVAL"), "inference"),
        (UNFINISHED, "cut short"),
        (UNFINISHED + "total images/sec: 50", "cut short"),
        (UNFINISHED + "Allocator ran out of memory; this is not a failure\n", "cut short"),
        (HOROVOD[:-12], "cut short"),
        (MXNET.splitlines()[0], "cut short"),
        (MXNET.replace("'device'", "'dist_sync'"), "one worker's rate"),
        (NCCL.split("# Out")[0], "cut short"),
        (NCCL.replace("sum    -1", "sum     0"), "other than allreduce"),
        ("Dear diary\n", "is not CSV"),
        ("", "is empty"),
    ],
)
def test_a_log_with_no_result_says_why(scalebench, text, message):
    assert message in refusal(scalebench, text)


def test_nccl_tests_give_an_allreduce_probe(scalebench):
    columns = "probe gpu gpus nodes size rate milliseconds"
    rows = imported(scalebench, NCCL, by="probe")
    assert cells(rows, columns)[-1] == ("allreduce", "TITAN V", 4, 2, 1e8, 3, 50)
    wrong = imported(scalebench, NCCL.replace("0 OK", "7 FAILED"), by="probe")
    assert set(cells(wrong, "status rate")) == {("invalid", None)}


def test_runs_join_in_a_curve_and_a_bad_file_spoils_nothing(scalebench):
    one = TF_CNN.replace("64 global", "32 global").replace(", '/gpu:1'", "")
    (scalebench.folder / "runs").write_text(TF_CNN + one.replace("500.25", "312.50"))
    (scalebench.folder / "cut").write_text(UNFINISHED)
    notices = scalebench("import", "cut", "absent", "runs", ".", "-o", "out.h5").stderr
    assert all(text in notices for text in ("cut is cut short", "absent", "--precision"))
    rows = rows_of(scalebench, "show", "out.h5")
    assert cells(rows, "gpus efficiency") == [(1, 1), (2, pytest.approx(0.8004))]
    assert "exists" in scalebench("import", "runs", "-o", "out.h5", code=2).stderr
    assert "an input" in scalebench("import", "runs", "-o", "runs", "--overwrite", code=2).stderr


def test_options_fill_in_only_what_a_log_does_not_state(scalebench):
    options = ["--gpu-name", "P100", "--precision", "float32", "--label", "old"]
    columns = "label gpu precision"
    assert cells(imported(scalebench, HOROVOD, *options), columns) == [("old", "P100", "fp32")]
    assert imported(scalebench, TF_CNN, *options)[0]["gpu"] == "TITAN V"
    assert imported(scalebench, MXNET, *options)[0]["precision"] == "fp16"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("2234", "2.234"),
        CLEAN.replace(",", "\t").replace("2234", "2\u00a0234"),
        CLEAN.replace("2234", '"2,234"'),
        CLEAN.replace("300.5", '"300,5"'),
        CLEAN.replace("sec\n", "sec\n,,(count),(images/s)\n") + "Total,,9,2534.5\n",
        "Model: resnet50\nBatch size: 32\n" + CLEAN,
        CLEAN.replace("Titan V", "Titan\u00a0V\u00a0"),
        'Our "best" runs, March\n\n,,,\n' + CLEAN.replace("\n", "\n,,,\n\n") + "Measured by us\n",
        CLEAN.replace("gpu,model,gpus,images_per_sec", "GPU, Model ,GPUs,Images/sec"),
        CLEAN.replace("resnet50", "ResNet-50").replace("\n", ",\n"),
        "".join(f",{line},note\n" for line in CLEAN.splitlines()),
    ],
)
def test_csv_as_spreadsheets_save_it_reads_as_the_clean_file(scalebench, text):
    assert imported(scalebench, text) == imported(scalebench, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("300.5", "300").replace("2234", '"2,234"'),
            "line 3: images_per_sec '2,234'",
        ),
        (CLEAN.replace(",", ";").replace("300.5", "3.005"), "ambiguous"),
        (CLEAN.replace("gpus", "cards"), "lacks gpus"),
        (CLEAN.replace("model", "model,Model"), "twice"),
        (CLEAN + '"Titan', "line 4 opens a quote"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("Titan", "Tïtan").encode("latin-1"), "UTF-8"),
        pytest.param(CLEAN.replace("Titan", "x" * 3000), "2048 bytes", id="long cell"),
        pytest.param(CLEAN + "a,b,1,1\n" * 50_000, "50000 rows", id="many rows"),
    ],
)
def test_csv_that_cannot_be_trusted_is_refused_with_its_line(scalebench, text, message):
    assert message in refusal(scalebench, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2234", "2,234"), "line 3 has 5 cells"),
        (CLEAN.replace("2234", "fast"), "line 3: images_per_sec 'fast' is not a number"),
        (
            CLEAN.replace("2234", "2234 tokens/s"),
            "is in 'tokens/s', which is not the unit of its column",
        ),
        (CLEAN.replace("2234", "0"), "not a rate"),
        (CLEAN.replace(",8,", ",1.5,"), "whole number"),
        (CLEAN.replace(",8,", ",,"), "gpus"),
    ],
)
def test_a_bad_cell_costs_its_row_and_is_named(scalebench, text, message):
    (scalebench.folder / "in").write_text(text)
    assert message in scalebench("import", "in", "-o", "out.h5").stderr
    assert cells(rows_of(scalebench, "show", "out.h5"), "images_per_sec") == [(300.5,)]
    (scalebench.folder / "out.h5").unlink()
    assert message in refusal(scalebench, text.replace("300.5", "?"))


def test_two_links_make_two_curves_that_share_the_unlinked_row(scalebench):
    links = [(16, "tcp"), (8, "roce"), (1, ""), (8, "tcp"), (16, "roce")]
    name = write_csv(scalebench, "in.csv", *({"gpus": n, "link": k, "rate": n} for n, k in links))
    assert cells(rows_of(scalebench, "show", name), "gpus link") == [
        *[(1, None), (8, "tcp"), (16, "tcp")],
        *[(1, None), (8, "roce"), (16, "roce")],
    ]
    assert [row["launches"] for row in rows_of(scalebench, "compare", name)] == [1] * 5


@pytest.mark.parametrize(
    ("last_row", "efficiencies"),
    [("4,200,ok,,", [1, 0.75, 0.5]), ("4,,out_of_memory,,", [1, 0.75, None])],
)
def test_a_row_added_without_a_baseline_joins_its_curve(scalebench, last_row, efficiencies):
    text = "gpu,model,gpus,images_per_sec,status,efficiency,baseline_gpus\n" + "".join(
        f"K20,alexnet,{row}\n" for row in ("1,100,ok,1,1", "2,150,ok,0.75,1", last_row)
    )
    assert cells(imported(scalebench, text), "efficiency baseline_gpus") == [
        (efficiency, 1) for efficiency in efficiencies
    ]


@pytest.mark.parametrize("seed", range(6))
def test_csv_out_imported_and_written_again_is_the_same(scalebench, seed):
    choose = random.Random(seed).choice
    points = [
        {
            "label": choose(["=1+1", 'a;"b",\nc']),
            "gpus": choose([1, 2, 3, 16]),
            "link": choose(["", "", "tcp", "roce"]),
            "status": choose(["ok", "ok", "ok", "invalid"]),
            "rate": choose([1.234, 1e-3, 1e15, 1 / 3]),
        }
        for _ in range(24)
    ]
    files = [write_csv(scalebench, "in.csv", *points), "published", FIXTURES / "format_1.h5"]
    first = scalebench("show", *files, "--format", "csv").stdout
    imported(scalebench, first)
    assert scalebench("show", "out.h5", "--format", "csv").stdout == first


@pytest.mark.parametrize(("curves", "linked"), [(1000, False), (1001, True)])
def test_a_file_of_many_curves_reads_the_same_here_and_from_python(scalebench, curves, linked):
    choose = random.Random(curves).choice
    points = [
        {"label": f"box {i}", "gpus": gpus, "rate": choose([100, 200, i + 1]), "link": choose("ab")}
        for i in range(curves)
        for gpus in choose([[1], [1, 2], [1, 4]])
    ]
    name = write_csv(scalebench, "in.csv", *points)
    scalebench("import", name, "-o", "out.h5")
    assert rows_of(scalebench, "show", "out.h5") == rows_of(scalebench, "show", name)
    with h5py.File(scalebench.folder / "out.h5") as file:
        stored = list(file["curves"].values())
        assert [
            {"label": curve.attrs["label"], "gpus": gpus, "rate": rate, "link": link}
            for curve in stored
            for gpus, rate, link in zip(
                curve["gpus"][:], curve["images_per_sec"][:], curve["link"].asstr()[:], strict=True
            )
        ] == points
        assert (len({curve["status"] for curve in stored}) < curves) == linked


@pytest.mark.parametrize(
    ("count", "row", "code"),
    [
        (50_000, "a,m,1,{rate}", 0),
        (25_000, "a,m,{rate},1\nb,m,{rate},2", 0),
        (1_001, "system {rate},m,1,1", 2),
        (1_000, "a,m,1,{rate}" + "," * 16_000, 0),
        (1, "a,m,1,1" + "," * 4_000_000, 2),
        (1, '"' + "x\n" * 8_000_000, 2),
    ],
    ids=["repeats", "one long curve", "systems", "wide", "too wide", "open quote"],
)
def test_input_at_the_limits_takes_bounded_time_and_memory(scalebench, count, row, code):
    rows = (row.format(rate=number + 1) for number in range(count))
    (scalebench.folder / "in.csv").write_text("\n".join([CLEAN.splitlines()[0], *rows]))
    process = scalebench.start("compare", "in.csv", stdout=subprocess.DEVNULL)
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (60, 60))
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == code, process.stderr.read()
    assert usage.ru_maxrss < 2**20  # KiB
