"""predict against what other people measured. docs/predict-model.md gives the figures."""

import csv
from collections import defaultdict
from statistics import mean
from typing import Any

import pytest
from conftest import Program
from figures import FIXTURES, rows_of

Row = dict[str, Any]


def tables(name: str, *columns: str) -> list[list[Row]]:
    """The fixture's rows, with like values of these columns together."""
    groups = defaultdict(list)
    with open(FIXTURES / name, encoding="utf-8") as file:
        for row in csv.DictReader(file):
            groups[tuple(row[column] for column in columns)].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]


def predicted_from(scalebench: Program, row: Row, *options: object) -> list[Row]:
    with open(scalebench.folder / "start.csv", "w", encoding="utf-8") as file:
        writer = csv.DictWriter(
            file, [column for column in row if column != "network"], "", "ignore"
        )
        writer.writeheader()
        writer.writerow(row)
    return list(rows_of(scalebench, "predict", "start.csv", *options))


class Errors:
    def __init__(self) -> None:
        self.errors: list[float] = []
        self.in_range: list[bool] = []

    def add(self, predicted: Row, published: float) -> None:
        assert predicted["status"] == "ok", predicted["reason"]
        self.errors.append(abs(predicted["images_per_sec"] / published - 1))
        low, high = predicted["images_per_sec_low"], predicted["images_per_sec_high"]
        self.in_range.append(low <= published <= high)

    def __str__(self) -> str:
        return (
            f"{len(self.errors)} pairs, mean error {mean(self.errors):.1%}, "
            f"worst {max(self.errors):.0%}, {mean(self.in_range):.0%} in the range"
        )


def test_one_cards_rate_predicts_the_others(scalebench: Program) -> None:
    parts: dict[str, Errors] = defaultdict(Errors)
    for table in tables("published_cards.csv", "framework", "model", "precision"):
        for start in table:
            others = [row for row in table if row is not start]
            rows = predicted_from(scalebench, start, "--gpu", ",".join(r["gpu"] for r in others))
            for row, predicted in zip(others, rows, strict=True):
                if start["framework"] == "LLMQ" and predicted["status"] == "out_of_memory":
                    continue  # it keeps no fp32 weights, and so fits where our Plan does not
                held_out = "held out" in start["label"] + row["label"]
                for part in ("held out" if held_out else "fitted", start["framework"]):
                    parts[part].add(predicted, float(row["images_per_sec"]))
    print(*(f"{name}: {errors}" for name, errors in parts.items()), sep="\n")
    for part in (parts["held out"], parts["fitted"]):
        assert len(part.errors) > 400
        assert mean(part.errors) < 0.10 and mean(part.in_range) > 0.8


def test_one_geforce_predicts_two_to_eight(scalebench: Program) -> None:
    errors = Errors()
    for one, *others in tables("published_geforce.csv", "framework", "gpu", "precision"):
        counts = ",".join(row["gpus"] for row in others)
        rows = predicted_from(scalebench, one, "--gpu-counts", counts)
        for row, predicted in zip(others, rows[1:], strict=True):
            errors.add(predicted, float(row["images_per_sec"]))
    print(errors)
    assert len(errors.errors) == 26 and mean(errors.errors) < 0.05


def layout_of(row: Row) -> list[str]:
    columns = "network shard tensor_parallel batch_size accumulate".split()
    options = [word for name in columns for word in ("--" + name.replace("_", "-"), row[name])]
    return [*options, f"--recompute={row['recompute']}", "--gpu-counts", row["gpus"]]


def test_one_run_of_a_language_model_predicts_its_other_layouts(scalebench: Program) -> None:
    parts: dict[str, Errors] = defaultdict(Errors)
    for start, *others in tables(
        "published_language_models.csv", "framework", "gpu", "model", "precision"
    ):
        for row in others:
            predicted = predicted_from(scalebench, start, *layout_of(row))[-1]
            published = float(row["tokens_per_sec"]) / int(row["sequence_length"])
            if "cannot split" in (predicted["reason"] or ""):
                continue  # 16 ranks for 8 key-value heads
            for part in ("all", row["framework"]):
                parts[part].add(predicted, published)
    print(*(f"{name}: {errors}" for name, errors in parts.items()), sep="\n")
    assert len(parts["all"].errors) == 25 and mean(parts["all"].errors) < 0.12


def predicted_for_an_h100(scalebench: Program, source: str) -> list[tuple[Row, Row]]:
    """Each of our own runs that `reference` lacks, with its prediction from `reference`."""
    pairs = []
    for rows in tables("h100_language_models.csv", "source"):
        for row in (row for row in rows if row["source"] == source):
            work = ["--model", row["model"], "--precision", row["precision"], *layout_of(row)]
            work += ["--sequence-length", row["sequence_length"], "--gpu", "H100"]
            pairs.append((row, rows_of(scalebench, "predict", "reference", *work)[-1]))
    return pairs


def test_it_agrees_with_what_simulate_gave_on_an_h100(scalebench: Program) -> None:
    pairs = predicted_for_an_h100(scalebench, "simulated")
    assert len(pairs) == 3
    for row, predicted in pairs:
        ratio = predicted["tokens_per_sec"] / float(row["tokens_per_sec"])
        print(f"{row['model']}: {ratio - 1:+.1%}")
        assert ratio == pytest.approx(1, abs=0.05)
        assert predicted["memory_bytes"] == pytest.approx(float(row["gib"]) * 2**30, rel=0.03)


def test_one_rate_with_no_profile_predicts_a_simulated_llama(scalebench: Program) -> None:
    start = {"gpu": "H100", "gpus": 1, "framework": "scalebench", "source": "measured"}
    start |= {"model": "gpt2", "precision": "bf16", "batch_size": 32, "sequence_length": 1024}
    job = "--model llama3.1-8b --batch-size 1 --sequence-length 8192 --precision bf16"
    options = f"{job} --shard full --gpu-counts 8".split()
    row = predicted_from(scalebench, start | {"tokens_per_sec": 623_719}, *options)[-1]
    assert row["tokens_per_sec"] == pytest.approx(87_565, rel=0.05)
    assert row["memory_bytes"] == pytest.approx(53.5 * 2**30, rel=0.03)


def test_the_reference_predicts_other_language_models_on_its_card(scalebench: Program) -> None:
    errors = Errors()
    for row, predicted in predicted_for_an_h100(scalebench, "measured"):
        errors.add(predicted, float(row["tokens_per_sec"]) / int(row["sequence_length"]))
    print(errors)
    assert len(errors.errors) == 14 and mean(errors.errors) < 0.07 and mean(errors.in_range) > 0.8
