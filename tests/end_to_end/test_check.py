"""scalebench check on the CPU device. tests/check has the GPUs' faults."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import h5py
import pytest
from conftest import Program

CHECK = ["check", "--device", "cpu"]
COLUMNS = ["host", "gpu", "uuid", "check", "status", "measured", "expected", "unit", "message"]


def by_check(output: str) -> dict[str, dict[str, object]]:
    return {row["check"]: row for row in json.loads(output)}


def test_a_rehearsal_passes_only_what_it_can_judge_and_writes_no_file(scalebench: Program) -> None:
    options = ["--level", "burn-in", "--duration", "1", "--format", "json"]
    rows = by_check(scalebench(*CHECK, *options, ranks=2).stdout)
    assert all(list(row)[: len(COLUMNS)] == COLUMNS for row in rows.values())
    passed = {name for name, row in rows.items() if row["status"] == "pass"}
    assert passed == {"start", "training-step", "memory-pattern", "silent-corruption"}
    assert rows["bandwidth"]["measured"] and rows["bandwidth"]["expected"] is None
    assert list(scalebench.folder.iterdir()) == []


def test_a_rate_under_the_baseline_fails_in_every_format(
    scalebench: Program, private: list[str]
) -> None:
    assert "Verdicts" in scalebench(*CHECK, "-o", "good.h5").stdout
    with h5py.File(scalebench.folder / "good.h5", "r+") as file:
        file["probes/memory/rate"][0] *= 1e4
        file["probes/gemm/rate"][0] /= 1e4
    again = [*CHECK, "--baseline", "good.h5"]
    done = scalebench(*again, "--format", "json", "-o", "bad.h5", code=3)
    rows = by_check(done.stdout)
    assert (rows["bandwidth"]["status"], rows["gemm"]["status"]) == ("fail", "pass")
    assert rows["bandwidth"]["source"] == "the baseline"
    assert "bandwidth failed" in done.stderr
    with h5py.File(scalebench.folder / "bad.h5") as file:
        assert list(file["alarms/kind"].asstr()) == ["bandwidth"]
    assert "bandwidth failed" in scalebench("show", "bad.h5").stdout
    scalebench("report", "good.h5", "bad.h5", "-o", "report.html")

    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    rename = ["sh", "-c", 'printf %s "$0" >/proc/sys/kernel/hostname && exec "$@"', 'a"} 1\\']
    command = [*private, *rename, *scalebench.command(*again, "--format", "prometheus")]
    metrics = scalebench.run(command, code=3).stdout
    assert 'scalebench_check_failure{host="a\\"} 1\\\\",gpu="CPU"' in metrics
    (scalebench.folder / "check.prom").write_text(metrics)
    with open(scalebench.folder / "check.prom") as file:
        scalebench.run(["promtool", "check", "metrics"], stdin=file)


def test_a_language_model_is_checked_in_tokens(scalebench: Program) -> None:
    model = "gpt2:layers=1:width=64:vocab=100"
    options = ["--model", model.upper(), "--level", "burn-in", "--duration", "1", "-o", "gpt.h5"]
    rows = by_check(scalebench(*CHECK, *options, "--format", "json").stdout)
    assert (rows["training-step"]["status"], rows["silent-corruption"]["status"]) == ("pass",) * 2
    assert "gpt2" in str(rows["training-step"]["message"])
    assert rows["training-rate"]["unit"] == "tokens/s"
    assert rows["temperature"]["measured"] is None and not rows["temperature"]["unit"]
    assert model in str(rows["training-rate"]["message"])
    shown = scalebench("show", "gpt.h5").stdout
    assert re.search(r" 2 +[\d,.]+ +tokens/s", shown), "its size is the batch, not bytes"


def test_a_worker_that_freezes_fails_within_the_timeout(scalebench: Program) -> None:
    options = ["--level", "burn-in", "--duration", "600", "--timeout", "2", "--format", "json"]
    process = scalebench.start(*CHECK, *options)
    assert "checking 1 device" in process.stderr.readline()
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    while not (workers := children.read_text().split()):
        time.sleep(0.05)
    os.kill(int(workers[0]), signal.SIGSTOP)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 3
    assert "no progress for 2 s" in output
    assert not Path(f"/proc/{workers[0]}").exists()


def test_with_no_gpu_nothing_is_checked(scalebench: Program) -> None:
    done = scalebench("check", env={"CUDA_VISIBLE_DEVICES": ""}, code=1)
    assert "nothing could be checked" in done.stderr and "--device cpu" in done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--level", "deep"], "quick, standard, burn-in"),
        (["--duration", "60"], "add --level burn-in"),
        (["--model", "gpt3"], "gpt2"),
        (["--model", "gpt2:width=64:heads=3"], "heads"),
        (["--format", "csv"], "table, json, prometheus"),
        (["--baseline", "absent.h5"], "absent.h5"),
        (["-o", "no folder/out.h5"], "no folder"),
    ],
)
def test_bad_input_is_refused_at_once(scalebench: Program, options: list[str], cause: str) -> None:
    done = scalebench(*CHECK, *options, code=2)
    assert cause in done.stderr and "checking" not in done.stderr
