"""No command loses work, or drops what it was given in silence."""

import fcntl
import resource

import h5py
import pytest
from conftest import Program
from datasets import write_tiny_idx
from figures import rows_of, write_csv

CPU = ("--device", "cpu")
SMALL = (*CPU, "--model", "resnet20", "--image-size", 8, "--batch-size", 2)
STEPS = ("--steps", 3, "--warmup", 1)
WRITERS = {
    "import": ("import", "in.csv", "-o"),
    "predict": ("predict", "in.csv", "--gpu-counts", 2, "-o"),
    "report": ("report", "in.csv", "-o"),
    "run": ("run", *SMALL, *STEPS, "-o"),
    "probe": ("probe", *CPU, "--only", "complex-multiply", "-o"),
    "verify": ("verify", *SMALL, "--dump"),
}


@pytest.mark.parametrize("command", WRITERS)
def test_every_command_respects_the_lock(scalebench: Program, command: str) -> None:
    write_csv(scalebench, "in.csv", {"rate": 100})
    with open(scalebench.folder / ".out.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another job" in scalebench(*WRITERS[command], "out", "--overwrite", code=2).stderr
    assert not (scalebench.folder / "out").exists()


@pytest.mark.parametrize("command", WRITERS)
def test_every_command_saves_though_it_cannot_print(scalebench: Program, command: str) -> None:
    write_csv(scalebench, "in.csv", {"rate": 100})
    with open("/dev/full", "w") as full:
        scalebench(*WRITERS[command], "out", stdout=full, code=0 if command == "report" else 1)
    assert (scalebench.folder / "out").stat().st_size > 1000
    assert not list(scalebench.folder.glob(".out*"))


def test_of_two_imports_to_one_name_the_later_is_refused(scalebench: Program) -> None:
    for label in "ab":
        rows = [{"label": label, "batch_size": size, "rate": 100} for size in range(1, 200)]
        write_csv(scalebench, f"{label}.csv", *rows)
    jobs = {label: scalebench.start("import", f"{label}.csv", "-o", "x.h5") for label in "ab"}
    said = {label: job.communicate(timeout=120)[1] for label, job in jobs.items()}
    assert sorted(job.returncode for job in jobs.values()) == [0, 2]
    (winner,) = [label for label in said if "wrote" in said[label]]
    assert {row["label"] for row in rows_of(scalebench, "show", "x.h5")} == {winner}


def test_a_label_cannot_make_two_systems_one(scalebench: Program) -> None:
    a, b = {"label": "A", "rate": 1000}, {"label": "B", "rate": 400}
    together = [write_csv(scalebench, "both.csv", a, b)]
    apart = [write_csv(scalebench, "a.csv", a), write_csv(scalebench, "b.csv", b)]
    for files in (together, apart):
        refusal = scalebench("import", *files, "--label", "X", "-o", "x.h5", code=2).stderr
        assert "'A', 'B'" in refusal and not (scalebench.folder / "x.h5").exists()
    write_csv(scalebench, "cards.csv", a, b | {"gpu": "P100"})
    scalebench("import", "cards.csv", "--label", "X", "-o", "x.h5")
    assert [row["launches"] for row in rows_of(scalebench, "compare", "x.h5")] == [1, 1]


def test_a_repeated_list_gives_all_its_values(scalebench: Program) -> None:
    rows = rows_of(scalebench, *SMALL, *STEPS, "--model", "resnet56", "--batch-size", 3)
    assert {(row["model"], row["batch_size"]) for row in rows} == {
        (model, size) for model in ("resnet20", "resnet56") for size in (2, 3)
    }
    rows = rows_of(scalebench, "probe", *CPU, "--only", "complex-multiply", "--only", "fma")
    assert {row["probe"] for row in rows} == {"complex-multiply", "fma"}


def test_a_value_that_is_overridden_is_mentioned(scalebench: Program) -> None:
    name = write_csv(scalebench, "in.csv", {"rate": 100})
    said = scalebench("import", name, "--label", "a", "--label", "b", "-o", "x.h5").stderr
    assert "--label takes one value" in said and "'b'" in said


def test_training_refuses_a_model_with_too_few_classes(scalebench: Program) -> None:
    data = write_tiny_idx(scalebench.folder / "data")
    options = ("--train", data, "--model", "resnet20:classes=2", "--min-accuracy", 0)
    done = scalebench("verify", *CPU, *options, code=2)
    assert "has only 2 classes" in done.stderr and "epoch" not in done.stderr


def test_a_probe_that_measures_nothing_fails(scalebench: Program) -> None:
    done = scalebench("probe", *CPU, "--only", "allgather", code=1)
    assert "two ranks" in done.stdout and "no case could be measured" in done.stderr


def test_a_size_that_the_host_cannot_hold_is_out_of_memory(scalebench: Program) -> None:
    if b"__asan_init" in scalebench.binary.read_bytes():
        pytest.skip("AddressSanitizer needs terabytes of address space")

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    options = ("--only", "alltoall", "--max-size", "16G", "-o", "x.h5")
    scalebench("probe", *CPU, *options, ranks=2, preexec_fn=limit)
    with h5py.File(scalebench.folder / "x.h5") as file:
        cases = file["probes/alltoall"]
        statuses = dict(zip(cases["size"][:], cases["status"].asstr()[:], strict=True))
    assert statuses[2**21] == "ok"
    assert statuses[2**30] == statuses[2**34] == "out_of_memory"
