"""Logs as people paste, wrap and join them. Each is made up here."""

import json
import random
import re

import pytest
from conftest import Program
from test_import import HOROVOD, MXNET, NCCL, TF_CNN, cells, refusal

POINT = "model gpus batch_size images_per_sec"
CASE = "gpus nodes size rate"
GIB = 2**30


def read(scalebench, text, columns, *options):
    """These columns of what is imported, and the notices."""
    (scalebench.folder / "in").write_text(text)
    notices = scalebench("import", "in", "-o", "out.h5", "--overwrite", *options).stderr
    view = "probe" if "rate" in columns.split() else "point"
    shown = scalebench("show", "out.h5", "--by", view, "--format", "json").stdout
    return cells(json.loads(shown), columns), notices


def wrapped(text, wrap):
    return "".join(wrap(line) + "\n" for line in text.splitlines())


def tf_header(model="vgg16", gpus=1, batch=16, device="/gpu:", variables="replicated"):
    devices = [f"{device}{gpu}" for gpu in range(gpus)]
    return (
        f"TensorFlow:  1.5\nModel:       {model}\nMode:        training\n"
        f"Batch size:  {gpus * batch} global\n             {batch} per device\n"
        f"Devices:     {devices}\nVariables:   {variables}\n"
    )


def tf_steps(rate):
    steps = (f"{step}\timages/sec: {rate} +/- 0.2 (jitter = 0.9)\t7.1\n" for step in (1, 40))
    return "Running warm up\n" + "".join(steps)


def tf_run(rate, total):
    return f"{tf_steps(rate)}total images/sec: {total:.2f}\n"


def horovod_run(gpus, each):
    return f"Iter #3: {each} img/sec per GPU\nTotal img/sec on {gpus} GPU(s): {gpus * each} +-2.0\n"


def speeds(*rates, prefix="", metric="accuracy=0.5"):
    return "".join(
        f"{prefix}Epoch[0] Batch [{20 * (i + 1)}]\tSpeed: {rate} samples/sec\t{metric}\n"
        for i, rate in enumerate(rates)
    )


def devices(hosts, each, groups=1):
    return "".join(
        f"#  Rank {i * each + gpu:2} Group {gpu % groups:2} Pid {7 + i} on {host} device {gpu} "
        "[0000:18:00] Tesla T4\n"
        for i, host in enumerate(hosts)
        for gpu in range(each)
    )


def row(ranks, bus, size=GIB, kind="float sum", checks=("0", "0")):
    algorithm = bus * ranks / (2 * (ranks - 1))
    figures = f"{size / algorithm / 1e3:.1f} {algorithm:.2f} {bus:.2f}"
    return f"  {size} {size // 4} {kind} -1  {figures} {checks[0]}  {figures} {checks[1]}\n"


COLUMNS = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
ENDING = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1\n"


def nccl(listed, *rows):
    return f"{listed}{COLUMNS}{''.join(rows)}{ENDING}"


WRAPPINGS = {
    "ci": lambda line: f"2024-05-06T07:08:09.1234567Z {line}",
    "gh": lambda line: f"test (8)\tRun it\t2024-05-06T07:08:09.1234567Z {line}",
    "jenkins": lambda line: f"[2024-05-06T07:08:09.123Z] {line}",
    "clock": lambda line: f"07:08:09 {line}",
    "open mpi": lambda line: f"Mon May  6 07:08:09 2024[1,0]<stdout>:{line}",
    "srun": lambda line: f" 0: {line}",
    "pdsh": lambda line: f"gpu-a: {line}",
    "compose": lambda line: f"\x1b[36mworker_1  |\x1b[0m {line}",
    "kubernetes": lambda line: f"2024-05-06T07:08:09.5+02:00 stdout F {line}",
    "docker": lambda line: json.dumps({"log": f"[1,0]<stdout>:{line}\n", "stream": "stdout"}),
    "quoted": lambda line: f"> {line}",
    "web page": lambda line: re.sub(r"(?<= ) |(?<=\d) ", "\u00a0", line),
    "no hash": lambda line: line.replace("# ", " "),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_wrapped_log_of_all_four_programs_reads_as_the_clean_one(scalebench, wrapping):
    split = NCCL.replace("-1   50000", "-1left:10:10 [0] NCCL INFO Connected\n   50000")
    text = wrapped(TF_CNN + HOROVOD + MXNET + split, WRAPPINGS[wrapping])
    assert read(scalebench, text, POINT)[0] == [
        ("resnet50_v1", 2, 32, 500.25),
        ("resnet50", 8, 32, 1200),
        ("resnet110", 2, 256, 2000),
    ]
    assert read(scalebench, text, CASE)[0] == [(4, 2, 8, 0), (4, 2, 1e8, 3)]


TF_COMMAND = (
    "$ mpirun -np {} python3 tf_cnn_benchmarks.py --model=resnet152 \\\n --batch_size 48 {}\n"
)
HOROVOD_COMMAND = "horovodrun -np 4 python synthetic_benchmark.py --model vgg19 --batch-size=24\n"
MLPERF = "Node[{0}] start with arguments Namespace(batch_size=96, gpus='{0}', kv_store='horovod', "
MLPERF += "network='resnet-v1b', num_layers=101)\n"


@pytest.mark.parametrize(
    ("text", "options", "points", "notice"),
    [
        (
            tf_header(gpus=2, device="/job:worker/task:0/gpu:") + tf_run(50.0, 149),
            [],
            [("vgg16", 6, 16, 149)],
            "read as 3 workers",
        ),
        (
            tf_header() * 2 + tf_steps(90.0) + tf_run(30.0, 29.9) + "total images/sec: 89.90\n",
            [],
            [("vgg16", 1, 16, 29.9), ("vgg16", 1, 16, 89.9)],
            "unrelated copies",
        ),
        (
            TF_COMMAND.format(1, "--num_gpus 2")
            + tf_run(80.0, 80)
            + TF_COMMAND.format(3, "--variable_update horovod")
            + tf_steps(40.0) * 3
            + "total images/sec: 119.00\n" * 3,
            [],
            [("resnet152_v1", 2, 48, 80), ("resnet152_v1", 3, 48, 119)],
            "",
        ),
        (tf_header() + tf_run(9.0, 9) + tf_run(7.0, 7), [], [("vgg16", 1, 16, 9)], "--model"),
        (
            tf_header("alexnet") + tf_header() + tf_run(9.0, 9),
            [],
            [("vgg16", 1, 16, 9)],
            "no final",
        ),
        (
            tf_run(9.0, 9),
            ["--model", "VGG-19", "--gpus", 2, "--batch-size", 8],
            [("vgg19", 2, 8, 9)],
            "",
        ),
        (
            tf_header() + tf_run(9.0, 9),
            ["--model", "vgg19", "--gpus", 2, "--batch-size", 8],
            [("vgg16", 1, 16, 9)],
            "another model than --model",
        ),
        (
            HOROVOD + HOROVOD_COMMAND + horovod_run(4, 300.0),
            [],
            [("resnet50", 8, 32, 1200), ("vgg19", 4, 24, 1200)],
            "",
        ),
        (HOROVOD + horovod_run(2, 70.0), [], [("resnet50", 8, 32, 1200)], "--model"),
        (horovod_run(2, 70.0), ["--model", "mine"], [("mine", 2, None, 140)], "--batch-size"),
        (
            "Namespace(batch_size=32, model='resnet101_v1b', num_gpus=4)\n" + speeds(1, 7, 8, 9),
            [],
            [("resnet101", 4, 32, 8)],
            "",
        ),
        (
            "INFO:root:Namespace(batch_size=90, depth=56, gpus='0,2,3')\n" + speeds(1, 7),
            ["--model", "resnet56"],
            [("resnet56", 3, 30, 7)],
            "",
        ),
        (
            "".join(map(MLPERF.format, range(4)))
            + speeds(1, 700, prefix="Node[0] ", metric="accuracy=nan"),
            [],
            [("resnet101", 4, 96, 700)],
            "",
        ),
        (
            "python train.py --gpus 0,1 --batch-size 64 --network alexnet\n" + speeds(1, 7),
            [],
            [("alexnet", 2, 32, 7)],
            "",
        ),
        (MXNET.replace("'0,1'", "[0, 1, 2, 3]"), [], [("resnet110", 4, 128, 2000)], ""),
        (MXNET + speeds(1, 2, 3, 4), [], [("resnet110", 2, 256, 2000)], "--gpus"),
    ],
)
def test_a_training_log_gives_each_runs_point(scalebench, text, options, points, notice):
    found, notices = read(scalebench, text, POINT, *options)
    assert found == points
    assert notice in notices
    assert "cut short" not in notices


INFO = "9f3c:7:7 [0] NCCL INFO Bytes -> Algo 1 time 5.5\n"
SHORTENED = re.sub(r"(?s)#  Rank  2.*(#  Rank 11)", r"...\n\1", devices("abc", 4))
QUOTED = [(4, 1, 2**24, 14.38), (4, 1, GIB, 15.73)]
OLD_FORMAT = (
    "#   Rank  0 on a device  0 [0x02] Tesla T4\n#   Rank  1 on a device  1 [0x03] Tesla T4\n"
    "# bytes N type op time algbw busbw res time algbw busbw res\n"
    "  4000000 1000000 float sum 0.500 8.00 8.00 0e+00 0.500 8.00 8.00 0e+00\n" + ENDING
)


def as_json(program="./build/all_reduce_perf"):
    """With two GPUs in each process, of which nccl-tests lists the first."""
    listed = [{"rank": 2 * i, "hostname": host, "device_info": "T4"} for i, host in enumerate("ab")]
    figures = {"time": 53687.1, "alg_bw": 20, "bus_bw": 30, "nwrong": 0}
    result = {"size": GIB, "type": "float", "redop": "sum", "root": "    -1"}
    return json.dumps(
        {
            "args": [program],
            "config": {"nthreads": 1, "ngpus": 2, "devices": listed},
            "results": [result | {"out_of_place": figures, "in_place": figures}],
        }
    )


@pytest.mark.parametrize(
    ("text", "cases", "notice"),
    [
        (
            nccl(devices("a", 4) + devices("b", 4), row(4, 30), row(4, 33)) + ENDING,
            [(4, 1, GIB, 30), (4, 1, GIB, 33)],
            "MPI=1",
        ),
        (
            "".join(
                f"0: {a}\n1: {b}\n"
                for a, b in zip(
                    nccl(devices("a", 4), row(4, 30)).splitlines(),
                    nccl(devices("b", 4), row(4, 33)).splitlines(),
                    strict=True,
                )
            ),
            [(4, 1, GIB, 30), (4, 1, GIB, 33)],
            "",
        ),
        (
            nccl(devices("ab", 2), re.sub(r"( -1| 0)  ", rf"\g<1>{INFO}{INFO}  ", row(4, 30))),
            [(4, 2, GIB, 30)],
            "",
        ),
        (
            nccl(devices("ab", 2), f"  1024 256 float sum -1{INFO}", row(4, 30)),
            [(4, 2, GIB, 30)],
            "1 row whose figures cannot be read",
        ),
        (
            nccl(
                devices("a", 4),
                *(row(4, 9, kind=kind) for kind in ("int8 sum", "half sum", "float max")),
                row(4, 30),
            ),
            [(4, 1, GIB, 30)],
            "float sums are read",
        ),
        (nccl("", row(16, 300)), [(16, None, GIB, 300)], ""),
        (nccl(SHORTENED, row(12, 300)), [(12, None, GIB, 300)], ""),
        (nccl(devices("a", 2) + "...\n", row(32, 300)), [(32, None, GIB, 300)], ""),
        ("srun -n 64 all_reduce_perf -g 8\n" + nccl("", row(512, 9)), [(512, None, GIB, 9)], ""),
        (nccl(devices("abc", 4, groups=4), row(3, 20)), [(3, 3, GIB, 20)], ""),
        (nccl(devices("a", 2), row(2, 9, checks=["N/A"] * 2)), [(2, 1, GIB, 9)], "sendrecv"),
        *(
            (nccl(devices("a", 4), row(4, 14.38, 2**24), row(4, 15.73)) + note, QUOTED, "")
            for note in ("The `Avg bus bandwidth` mixes the sizes.\n", "Note the end:\n" + ENDING)
        ),
        (as_json(), [(4, 2, GIB, 30)], ""),
        (f"```json\n{as_json()}\n```\n", [(4, 2, GIB, 30)], ""),
    ],
)
def test_nccl_tests_are_held_to_their_arithmetic(scalebench, text, cases, notice):
    found, notices = read(scalebench, text, CASE)
    assert found == cases
    assert notice in notices


def other_row(operation: str, share: float, checks: str = "0 0") -> str:
    """At 40 GB/s of algorithm bandwidth. `operation` is the reduction and the root."""
    figures = f"{GIB / 40e3:.1f} 40.00 {40 * share:.2f}"
    first, second = checks.split()
    return f"  {GIB} {GIB // 16} float {operation}  {figures} {first}  {figures} {second}\n"


def test_every_collective_of_nccl_tests_is_told_by_its_name_or_its_rows(
    scalebench: Program,
) -> None:
    kinds = [
        ("allgather", "all_gather_perf", "none -1", 0.75, "0 0"),
        ("reduce-scatter", "reduce_scatter_perf", "sum -1", 0.75, "0 0"),
        ("alltoall", "alltoall_perf", "none -1", 0.75, "0 N/A"),
        ("broadcast", "broadcast_perf", "none 0", 1, "0 0"),
        ("sendrecv", "sendrecv_perf", "sum -1", 1, "0 N/A"),
    ]
    by_rows = by_name = ""
    for _, program, operation, share, checks in kinds:
        by_rows += nccl(devices("ab", 2), other_row(operation, share, checks))
        by_name += f"./{program} -c 0\n"
        by_name += nccl(devices("ab", 2), other_row(operation, share, "N/A N/A"))
    for text in (by_rows, by_name):
        found, _ = read(scalebench, text, "probe gpus nodes rate")
        assert sorted(found) == sorted((kind[0], 4, 2, 40 * kind[3]) for kind in kinds)
    scalebench("report", "out.h5", "-o", "out.html")
    page = (scalebench.folder / "out.html").read_text()
    assert all(f">{kind[0].capitalize()}<" in page for kind in kinds)

    unlisted = nccl("", other_row("none -1", 7 / 8))
    assert read(scalebench, unlisted, "probe gpus rate")[0] == [("allgather", 8, 35)]
    blank = nccl(devices("a", 4), other_row("", 0.75, "0e+00 N/A")).replace(" root", "")
    assert read(scalebench, blank, "probe gpus rate")[0] == [("alltoall", 4, 30)]


def test_the_format_of_2018_is_in_milliseconds(scalebench):
    assert read(scalebench, OLD_FORMAT, "gpus rate milliseconds")[0] == [(2, 8, 0.5)]


@pytest.mark.parametrize("seed", range(4))
def test_bandwidths_alone_give_the_right_ranks_or_none(scalebench, seed):
    choose = random.Random(seed)
    runs = [(choose.randint(2, 200), round(choose.uniform(1, 500), 2)) for _ in range(200)]
    text = "".join(nccl("", row(ranks, bus)) for ranks, bus in runs)
    found, notices = read(scalebench, text, "gpus rate")
    assert set(found) <= set(runs)
    assert len(found) > 40
    assert "--gpus" in notices


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["Channel 00/0 : 1[1] -> 2[0] [send] via NET/IB/0/GDRDMA"], ("NET/IB", True)),
        (
            ["Channel 00/0 : 1[1] -> 2[0] [send] via NET/IB/0", "0 -> 1 via P2P/IPC"],
            ("NET/IB,P2P", False),
        ),
        (["Using network IB", "NET/IB : GPU Direct RDMA Disabled for HCA 0"], ("NET/IB", False)),
        (["GPU Direct RDMA Disabled for GPU 1 / HCA 3 (distance 7 > 4)"], (None, None)),
    ],
)
def test_nccls_transports_are_kept(scalebench, said, expected):
    log = "".join(f"a:7:7 [0] NCCL INFO {line}\n" for line in said)
    text = nccl(devices("ab", 2) + log, row(4, 30))
    assert read(scalebench, text, "transports gpu_direct_rdma rate")[0] == [(*expected, 30)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (tf_header() + tf_run(50.0, 200), "4 times its step lines"),
        (tf_header(gpus=4, variables="horovod") + tf_run(50.0, 50), "1 times its step lines"),
        (tf_header("alexnet") + tf_header() + tf_run(9.0, 9) + tf_run(5.0, 5), "unlike runs"),
        (TF_COMMAND.format(1, "--forward_only") + tf_run(9.0, 9), "inference"),
        (HOROVOD.replace("1200.0", "150.0"), "not 8 times its rate per GPU"),
        (HOROVOD.replace("GPUs: 8", "GPUs: 4"), "header for 4 GPUs"),
        (speeds(1, 2), "its model (import --model) or its number of GPUs (import --gpus)"),
        ("./reduce_perf -c 0\n" + nccl(devices("a", 2), row(2, 9)), "other than allreduce"),
        (as_json("alltoallv_perf"), "other than allreduce"),
        (as_json("sendrecv_perf"), "not have the bus bandwidth of a sendrecv"),
        (nccl(devices("a", 4), other_row("none 0", 0.75)), "other than allreduce"),
        (nccl(devices("a", 4), other_row("none -1", 0.75, "N/A N/A")), "look the same"),
        (nccl(devices("a", 2) + "...\n", other_row("none 0", 1)), "--gpus"),
        (as_json()[:-5], "not valid JSON"),
        (nccl(devices("a", 8), row(16, 300)), "lists 8 ranks, but its bus bandwidth is that of 16"),
        (nccl("", row(512, 9)), "--gpus"),
        (nccl(devices("a", 4), row(4, 9, kind="float max")), "no sums"),
        (nccl(devices("a", 4), row(4, 9), row(4, 8)) + ENDING, "mixes the rows"),
        ("./all_reduce_perf -g 4\nsize time algbw busbw\n4096 1.0 4.10 6.14\n", "lacks columns"),
        (HOROVOD.encode("utf-16"), "convert a log with iconv"),
        ("model,images_per_sec\nvgg16,9\n", "--gpu-name"),
    ],
)
def test_a_refusal_gives_the_true_cause(scalebench, text, cause):
    message = refusal(scalebench, text)
    assert cause in message
    assert "cut short" not in message
