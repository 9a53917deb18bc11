"""predict --gpu, from a real H100's profile and from the catalogue alone."""

import re
import shutil
from pathlib import Path
from statistics import mean
from typing import Any

import h5py
import pytest
from conftest import ROOT, Program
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
    # A real H200 gained 1.07 on resnet50 and 1.04 on vgg19.
    assert gains["resnet50", "fp16"] > 1.02 * gains["vgg19", "fp16"]
    assert gains["resnet50", "fp16"] > 1.02 * gains["resnet110", "fp16"]


def test_slower_memory_is_never_asked_for_more_than_it_has(scalebench: Program) -> None:
    measured = by_work(rows_of(scalebench, "show", PROFILE))["resnet50", "fp16"]
    layers = rows_of(scalebench, "show", PROFILE, "--by", "layer")
    work = [row for row in layers if (row["model"], row["precision"]) == ("resnet50", "fp16")]
    bytes_of_an_image = sum(row["bytes"] for row in work) / measured["batch_size"]
    rate = by_work(predicted(scalebench, PROFILE, "--gpu", "L40S"))["resnet50", "fp16"]
    assert 0.4 * 864e9 < rate["images_per_sec"] * bytes_of_an_image < 864e9


def test_an_h100_predicts_an_h200(scalebench: Program) -> None:
    def rates(rows: list[dict[str, Any]]) -> dict[tuple[str, str, int], float]:
        return {
            (row["model"], row["precision"], row["batch_size"]): row["images_per_sec"]
            for row in rows
            if "H200" in row["gpu"]
        }

    shutil.copy(ROOT / "configs/reference.h5", scalebench.folder / "h100.h5")
    with h5py.File(scalebench.folder / "h100.h5", "r+") as file:
        for curve in list(file["curves"].values()):
            if "H200" in curve.attrs["gpu"]:
                del file[curve.name]
    measured = rates(rows_of(scalebench, "show", "reference"))
    from_h100 = rates(predicted(scalebench, "h100.h5", "--gpu", "H200"))
    errors = [from_h100[work] / rate - 1 for work, rate in measured.items()]
    print(*(f"{error:+.1%}" for error in errors))
    assert {"resnet50", "gpt2", "llama3.2-1b", "vit_b_16"} <= {model for model, *_ in measured}
    assert 0 < mean(map(abs, errors)) < 0.05
    # With its own rows, the nearest card is the H200 itself.
    own = rates(predicted(scalebench, "reference", "--gpu", "H200"))
    assert {work: own[work] for work in measured} == pytest.approx(measured)


def test_an_h100s_rates_with_no_profile_predict_an_h200(scalebench: Program) -> None:
    header, *lines = (FIXTURES / "h100_and_h200.csv").read_text().splitlines(keepends=True)
    (scalebench.folder / "h100.csv").write_text(header + "".join(x for x in lines if "H100" in x))
    rows = rows_of(scalebench, "show", FIXTURES / "h100_and_h200.csv")
    measured = by_work([row for row in rows if "H200" in row["gpu"]])
    errors = [
        row["images_per_sec"] / measured[work]["images_per_sec"] - 1
        for work, row in by_work(predicted(scalebench, "h100.csv", "--gpu", "H200")).items()
    ]
    assert len(errors) == 8 and mean(map(abs, errors)) < 0.05


def test_a_network_loses_to_older_kernels_what_it_lost_on_the_h100(scalebench: Program) -> None:
    def share(model: str) -> float:
        ours = {"gpu": "H100", "precision": "fp16", "framework": "scalebench", "source": "measured"}
        rates = []
        for kernels in ("hopper", "volta"):
            point = ours | {"model": model, "rate": 10_000, "kernel_generation": kernels}
            file = write_csv(scalebench, "in.csv", point)
            rates += [row["images_per_sec"] for row in predicted(scalebench, file, "--gpu", "V100")]
        return rates[0] / rates[1]

    assert share("mobilenet_v2") > 0.95
    assert share("resnet50") < 0.8
    assert share("resnet50") < share("googlenet") < share("mobilenet_v2")


def test_an_older_card_gets_the_rate_of_the_kernels_that_it_would_run(scalebench: Program) -> None:
    ours = {"gpu": "H100", "precision": "fp16", "framework": "scalebench", "source": "measured"}
    hopper = ours | {"rate": 10_000, "kernels": "fastest", "kernel_generation": "hopper"}
    volta = ours | {"rate": 5_000, "kernels": "volta", "kernel_generation": "volta"}
    (guessed,), (measured,) = (
        predicted(scalebench, write_csv(scalebench, "in.csv", *points), "--gpu", "V100")
        for points in ([hopper], [hopper, volta])
    )
    assert guessed["kernel_generation"] == measured["kernel_generation"] == "volta"
    assert 0.6 < measured["images_per_sec"] / guessed["images_per_sec"] < 0.8


def test_a_card_that_the_catalogue_lacks_is_rated_by_its_probes(scalebench: Program) -> None:
    (scalebench.folder / "new.h5").write_bytes(PROFILE.read_bytes())
    with h5py.File(scalebench.folder / "new.h5", "r+") as file:
        for curve in file["curves"].values():
            curve.attrs["gpu"] = "Unheard-of"
    known = speedups(scalebench, PROFILE, "B200")
    assert speedups(scalebench, "new.h5", "B200") == pytest.approx(known, rel=0.15)


def test_the_titan_vs_range_holds_the_published_speedups(scalebench: Program) -> None:
    starts = {"inception3": 136, "vgg19": 107}
    points = ({"gpu": "1080ti", "batch_size": 32, "model": m, "rate": r} for m, r in starts.items())
    for row in predicted(scalebench, write_csv(scalebench, "in.csv", *points), "--gpu", "Titan V"):
        start = starts[row["model"]]
        low, rate, high = (row[f"images_per_sec{end}"] / start for end in ("_low", "", "_high"))
        assert 0.85 * rate < low < 1.37 < 1.40 < high < 1.16 * rate
        assert (row["source"], row["gpu"], row["label"]) == ("predicted", "Titan V", "Titan V")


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


def test_no_range_passes_the_cards_peak(scalebench: Program) -> None:
    rows = predicted(scalebench, "reference", "--gpu", "RTX 3090", "--model", "gpt2")
    gpt2 = {row["precision"]: row for row in rows}
    assert gpt2["bf16"]["tokens_per_sec"] == pytest.approx(1024 * gpt2["bf16"]["images_per_sec"])
    flops_of_a_sequence = 1024 * (6 * 123.5e6 + 6 * 12 * 1024 * 768)
    assert 50e12 < gpt2["bf16"]["images_per_sec_high"] * flops_of_a_sequence <= 71e12
    assert gpt2["fp8"]["status"] == "unsupported"


def test_fp8_gains_only_in_the_linear_layers(scalebench: Program) -> None:
    rows = by_work(predicted(scalebench, "reference", "--gpu", "5090", "--model", "gpt2"))
    gain = rows["gpt2", "fp8"]["images_per_sec"] / rows["gpt2", "bf16"]["images_per_sec"]
    print(gain)
    assert 1.1 < gain < 1.45  # LLMQ gains 1.27 on this card


def test_a_published_batch_is_halved_for_a_smaller_card(scalebench: Program) -> None:
    point = {"gpu": "H100", "precision": "fp16", "batch_size": 1280, "rate": 2791}
    name = write_csv(scalebench, "in.csv", point)
    assert "halved" in scalebench("predict", name, "--gpu", "3090").stderr
    (row,) = predicted(scalebench, name, "--gpu", "3090")
    assert row["batch_size"] < 1280 and row["images_per_sec"] == pytest.approx(905, rel=0.15)
    (row,) = predicted(scalebench, name, "--gpu", "3090", "--batch-size", "1280")
    assert row["status"] == "out_of_memory"


def test_unknown_cards_are_refused(scalebench: Program) -> None:
    said = scalebench("predict", "reference", "--gpu", "RTX 4070 Super", code=2).stderr
    assert "nearest names are RTX 4070" in said and "--catalogue" in said and "list gpus" in said
    name = write_csv(scalebench, "in.csv", {"gpu": "Unheard-of", "rate": 100})
    assert "--explain" in scalebench("predict", name, "--gpu", "H200", code=2).stderr


def test_the_reference_is_our_own_and_apart_from_the_published(scalebench: Program) -> None:
    ours = rows_of(scalebench, "show", "reference")
    assert {(row["framework"], row["source"]) for row in ours} == {("scalebench", "measured")}
    assert {row["source"] for row in rows_of(scalebench, "show", "published")} == {"imported"}


def test_the_reference_has_profiles_and_names_no_machine(scalebench: Program, root: Path) -> None:
    rows = rows_of(scalebench, "show", "reference")
    assert {"fp32", "tf32", "fp16", "bf16"} <= {row["precision"] for row in rows}
    assert not any(row["hosts"] for row in rows)
    assert rows_of(scalebench, "show", "reference", "--by", "layer")
    stored = (root / "configs" / "reference.h5").read_bytes()
    assert not re.search(rb"GPU-[0-9a-f]{8}|/(home|root|tmp|Users)/", stored)


def test_the_reference_has_a_profile_of_each_case_of_its_config(scalebench: Program) -> None:
    cases = re.findall(r'"(\S+ \w+ \d+)"', (ROOT / "configs/reference.toml").read_text())
    layers = rows_of(scalebench, "show", "reference", "--by", "layer")
    profiled = {
        "{model} {precision} {batch_size}".format(**row) for row in layers if "H100" in row["label"]
    }
    assert cases and profiled == set(cases)


def test_the_references_diagnosis_is_brief_and_names_the_card(scalebench: Program) -> None:
    text = " ".join(scalebench("show", "reference").stdout.split())
    assert "are bound mostly by memory traffic" in text and "such operations take" not in text
    assert "the NVIDIA H100 80GB HBM3 ran at" in text and "On H100 reference, " in text
    assert "points have a profile" in text and "operations; ceilings" not in text


def test_the_references_config_measures_its_cases(scalebench: Program) -> None:
    cases = ["--cases", "resnet20 fp32 2,resnet20 fp16 4,resnet56 fp32 3"]
    options = "--config reference --device cpu --explain=false --duration 0 --steps 2 --warmup 0"
    rows = rows_of(scalebench, *options.split(), *cases, "--precision", "fp32")
    assert [(row["model"], row["batch_size"]) for row in rows] == [("resnet20", 2), ("resnet56", 3)]
    # Each of the shipped cases is read before this is refused.
    said = scalebench("--config", "reference", "--precision", "fp16-true", code=2).stderr
    assert "none of the --cases" in said
    assert "vgg19 fp16 32" in scalebench("--cases", "resnet20 fp32", code=2).stderr
