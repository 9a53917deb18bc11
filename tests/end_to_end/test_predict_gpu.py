"""predict --gpu, from a real H100's profile and from the catalogue alone."""

from typing import Any

import h5py
import pytest
from conftest import Program
from figures import FIXTURES, rows_of, write_csv

PROFILE = FIXTURES / "h100-explain.h5"
Rows = dict[tuple[str, str], dict[str, Any]]


def by_work(rows: list[dict[str, Any]]) -> Rows:
    return {(row["model"], row["precision"]): row for row in rows}


def predicted(scalebench: Program, file: object, *options: str) -> list[dict[str, Any]]:
    scalebench("predict", file, *options, "-o", "predicted.h5", "--overwrite")
    return list(rows_of(scalebench, "show", "predicted.h5"))


def speedups(scalebench: Program, file: object, gpu: str) -> dict[tuple[str, str], float]:
    measured = by_work(rows_of(scalebench, "show", file))
    return {
        work: row["images_per_sec"] / measured[work]["images_per_sec"]
        for work, row in by_work(predicted(scalebench, file, "--gpu", gpu)).items()
    }


def test_the_same_card_gives_the_measured_rate(scalebench: Program) -> None:
    assert list(speedups(scalebench, PROFILE, "H100").values()) == pytest.approx([1] * 8)


def test_more_bandwidth_helps_the_steps_that_memory_limits(scalebench: Program) -> None:
    gains = speedups(scalebench, PROFILE, "H200")
    assert all(1 < gain < 4800 / 3352 for gain in gains.values())
    assert gains["resnet50", "fp16"] > 1.05 * gains["vgg19", "fp16"]
    assert gains["resnet50", "fp16"] > 1.05 * gains["resnet110", "fp16"]


def test_faster_memory_does_nothing_for_what_the_cache_holds(scalebench: Program) -> None:
    (scalebench.folder / "no-cache.h5").write_bytes(PROFILE.read_bytes())
    with h5py.File(scalebench.folder / "no-cache.h5", "r+") as file:
        for name, probe in file["probes"].items():
            if "memory" in name:
                probe["size"][:] = probe["size"][:] / 1e6  # so that the cache holds a few bytes
    work = ("resnet110", "fp16")
    cached, uncached = (speedups(scalebench, f, "H200")[work] for f in (PROFILE, "no-cache.h5"))
    assert cached < uncached - 0.01


def test_a_card_that_the_catalogue_lacks_is_rated_by_its_probes(scalebench: Program) -> None:
    (scalebench.folder / "new.h5").write_bytes(PROFILE.read_bytes())
    with h5py.File(scalebench.folder / "new.h5", "r+") as file:
        for curve in file["curves"].values():
            curve.attrs["gpu"] = "Unheard-of"
    known = speedups(scalebench, PROFILE, "B200")
    assert speedups(scalebench, "new.h5", "B200") == pytest.approx(known, rel=0.15)


def test_the_titan_vs_range_holds_the_published_speedups(scalebench: Program) -> None:
    rows = predicted(scalebench, "published", "--gpu", "Titan V")
    own = by_work(
        [r for r in rows if r["label"] == "Titan V from GTX 1080 Ti" and r["batch_size"] == 32]
    )
    for model, start in (("inception3", 136), ("vgg19", 107)):
        row = own[model, "fp32"]
        low, rate, high = (row[f"images_per_sec{end}"] / start for end in ("_low", "", "_high"))
        assert 0.85 * rate < low < 1.37 < 1.40 < high < 1.15 * rate
        assert (row["source"], row["gpu"]) == ("predicted", "Titan V")


def test_what_the_card_cannot_run_has_a_reason_and_no_rate(scalebench: Program) -> None:
    titan = by_work(predicted(scalebench, PROFILE, "--gpu", "Titan V"))
    assert [titan["resnet50", p]["status"] for p in ("tf32", "fp16")] == ["unsupported", "ok"]
    large = by_work(predicted(scalebench, PROFILE, "--gpu", "3080"))["vgg19", "tf32"]
    assert (large["status"], large["images_per_sec"]) == ("out_of_memory", None)
    assert "has 10" in large["reason"]


def test_several_cards_and_counts_without_a_file(scalebench: Program) -> None:
    options = "--gpu 5090,L40S --gpu B200 --gpu-counts 4".split()
    assert "predicted" in scalebench("predict", "reference", *options).stdout
    assert not list(scalebench.folder.glob("*.h5"))
    rows = predicted(scalebench, "reference", *options)
    assert {(row["gpu"], row["gpus"]) for row in rows} == {
        (label, gpus) for label in ("RTX 5090", "L40S", "B200") for gpus in (1, 4)
    }


def test_the_reference_predicts_a_language_model(scalebench: Program) -> None:
    rows = predicted(scalebench, "reference", "--gpu", "RTX 3090")
    gpt2 = {row["precision"]: row for row in rows if row["model"] == "gpt2"}
    assert gpt2["bf16"]["tokens_per_sec"] == pytest.approx(1024 * gpt2["bf16"]["images_per_sec"])
    assert gpt2["fp8"]["status"] == "unsupported"


def test_unknown_cards_are_refused(scalebench: Program) -> None:
    assert "list gpus" in scalebench("predict", "reference", "--gpu", "voodoo", code=2).stderr
    name = write_csv(scalebench, "in.csv", {"gpu": "Unheard-of", "rate": 100})
    assert "--explain" in scalebench("predict", name, "--gpu", "H200", code=2).stderr


def test_the_reference_is_our_own_and_apart_from_the_published(scalebench: Program) -> None:
    ours = rows_of(scalebench, "show", "reference")
    assert {(row["framework"], row["source"]) for row in ours} == {("scalebench", "measured")}
    assert {row["source"] for row in rows_of(scalebench, "show", "published")} == {"imported"}
