"""--accumulate and --bucket-mb auto, from the command line to the comparison."""

import h5py
import pytest
from conftest import Program
from figures import rows_of, write_csv
from test_run import BRIEF


def test_a_run_stores_its_passes_and_its_choice_of_buckets(scalebench: Program) -> None:
    options = ("--accumulate", 3, "--bucket-mb", "AUTO", "--gpu-counts", 2, "-o", "out.h5")
    result = scalebench(*BRIEF, *options, ranks=2)
    assert "accumulate" in result.stdout and "buckets" in result.stdout
    (row,) = rows_of(scalebench, "show", "out.h5")
    assert (row["status"], row["accumulate"], row["batch_size"]) == ("ok", 3, 2)
    assert row["bucket_auto"] and row["bucket_mb"] > 0
    with h5py.File(scalebench.folder / "out.h5") as file:
        step_ms = file["curves/000/points/2/step_ms"][:].mean(axis=1).max()
    assert row["images_per_sec"] == pytest.approx(1000 * 2 * 3 * 2 / step_ms)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--accumulate 0", "from 1 to 256"),
        ("--bucket-mb automatic", "is not a number"),
        ("--bucket-mb auto --no-overlap", "leave out --no-overlap"),
        ("--accumulate 2 --global-batch-size 8", "give --batch-size"),
    ],
)
def test_bad_options_are_told_once_before_anything_runs(
    scalebench: Program, options: str, message: str
) -> None:
    result = scalebench("--device", "cpu", *options.split(), "-o", "out.h5", ranks=2, code=2)
    assert result.stderr.count(message) == 1
    assert not list(scalebench.folder.iterdir())


def test_runs_that_chose_other_buckets_pool_but_fixed_choices_do_not(scalebench: Program) -> None:
    choices = [{"bucket_mb": 4, "overlap": True}, {"bucket_mb": 100000, "overlap": False}]
    for chosen, launches in ((True, [2]), ("", [1, 1])):
        points = [choice | {"gpus": 2, "rate": 500, "bucket_auto": chosen} for choice in choices]
        rows = rows_of(scalebench, "compare", write_csv(scalebench, "nights.csv", *points))
        assert [row["launches"] for row in rows] == launches


def test_unlike_accumulation_is_never_paired_but_a_machine_takes_its_best(
    scalebench: Program,
) -> None:
    other = {"gpu": "GTX 1080 Ti", "rate": 200}
    accumulated = other | {"accumulate": 4, "rate": 250}
    name = write_csv(scalebench, "in.csv", {"rate": 100}, other, accumulated)
    for view, expected in (("point", {1: 2, 4: None}), ("machine", {4: 2.5})):
        rows = rows_of(scalebench, "compare", name, "--by", view)
        speedups = {row["accumulate"]: row["speedup"] for row in rows if row["gpu"] != "Titan V"}
        assert speedups == expected
