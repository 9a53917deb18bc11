"""compare --by time, the report's chart over time, and the nightly job, on made-up figures."""

import datetime
import html
import random
import re
from collections.abc import Callable
from pathlib import Path

import pytest
from conftest import Program
from figures import edited, parse_csv, rows_of, write_csv

STEP = 79  # the 80th night


def day(night: int, spelling: str = "%Y-%m-%dT02:00:00Z") -> str:
    return (datetime.date(2025, 1, 1) + datetime.timedelta(night)).strftime(spelling)


def nights(count: int, speed: Callable[[int], float], **cells: object) -> list[dict[str, object]]:
    noise = random.Random(1)
    return [
        {"started": day(night), "rate": noise.gauss(1000, 8) * speed(night)} | cells
        for night in range(count)
    ]


def step(night: int) -> float:
    return 1 if night < STEP else 0.91


def verdict(scalebench: Program, *arguments: object) -> str:
    return " ".join(scalebench("compare", *arguments).stdout.split("\n\n")[0].split())


def changes(scalebench: Program, *files: object) -> list[tuple[str, str]]:
    rows = rows_of(scalebench, "compare", *files, "--by", "time")
    return [(row["started"], row["change"]) for row in rows if row["change"]]


def headline(scalebench: Program, *files: object) -> str:
    scalebench("report", *files, "-o", "out.html", "--overwrite")
    page = (scalebench.folder / "out.html").read_text()
    return html.unescape(page.split('class="verdict">')[1].split("<")[0])


def test_the_night_of_a_step_is_named(scalebench: Program) -> None:
    files = [write_csv(scalebench, f"{n}.csv", row) for n, row in enumerate(nights(120, step))]
    rows = rows_of(scalebench, "compare", *sorted(files), "--by", "time")
    assert [row["file"] for row in rows] == files
    assert list(rows[0])[:3] == ["started", "label", "hosts"]
    assert [(n, row["change"]) for n, row in enumerate(rows) if row["change"]] == [(STEP, "drop")]
    assert rows[-1]["ratio"] == pytest.approx(0.91, abs=0.03)
    for text in (verdict(scalebench, *files), headline(scalebench, *files)):
        assert re.search(rf"became 9\.\d% slower on {day(STEP)} \(run 80 of 120, 79.csv\)", text)
    page = (scalebench.folder / "out.html").read_text()
    assert page.count("<circle") > 120 and "Mar 2025" in page and "faster" not in page
    assert (
        f"since {day(STEP)}" in scalebench("compare", *files, "--fail-below", 0.95, code=3).stderr
    )
    assert "speedup" in parse_csv(scalebench("compare", *files, "--format", "csv").stdout)[0]


def test_what_else_changed_is_named(scalebench: Program) -> None:
    for night in range(8):
        with edited(scalebench, f"{night}.h5") as file:
            file.attrs["started"] = day(night)
            if night < 4:
                continue
            file["curves/000/images_per_sec"][:] *= 0.9
            file["system/versions"].attrs["cudnn"] = "9.11.0"
            file["system"].attrs["commit"] = "def"
            del file["system/host"], file["system/driver"]
            file["system/host"], file["system/driver"] = ["other"] * 2, ["580"] * 2
    text = verdict(scalebench, *(f"{night}.h5" for night in range(8)))
    assert text.count("slower on") == 1 and "1 other rate" in text
    for change in ("cudnn: 9.10.2 -> 9.11.0", "abc -> def", "driver: 575 -> 580", "host -> other"):
        assert change in text


def test_hosts_have_a_history_each_unless_they_take_turns(scalebench: Program) -> None:
    rows = nights(100, step, hosts="<b>a") + nights(100, lambda night: 1, hosts="b")
    name = write_csv(scalebench, "in.csv", *rows)
    text = verdict(scalebench, name)
    assert "on <b>a became" in text and "on b has no lasting change" in text
    assert "<b>a became" in headline(scalebench, name)
    assert "<b>a" not in (scalebench.folder / "out.html").read_text()
    turns = [row | {"hosts": f"n{n % 4}"} for n, row in enumerate(nights(100, step))]
    assert changes(scalebench, write_csv(scalebench, "in.csv", *turns)) == [(day(STEP), "drop")]
    once = [row | {"hosts": f"n{n}"} for n, row in enumerate(nights(16, step))]
    assert "16 hosts" in verdict(scalebench, write_csv(scalebench, "in.csv", *once))


@pytest.mark.parametrize(
    ("last", "words", "code"),
    [
        ({}, "no lasting change in 30 runs", 0),
        ({"rate": 900}, "too early to tell", 3),
        ({"rate": "OOM"}, "is out_of_memory", 3),
        ({"batch_size": 32}, "no lasting change in 29 runs", 3),
    ],
)
def test_the_last_night_counts(scalebench: Program, last, words: str, code: int) -> None:
    *earlier, tonight = nights(30, step)
    name = write_csv(scalebench, "in.csv", *earlier, tonight | last)
    assert words in verdict(scalebench, name) and words in headline(scalebench, name)
    scalebench("compare", name, "--by", "time", "--fail-below", 0.97, code=code)


def test_dates_may_be_spelled_as_spreadsheets_do(scalebench: Program) -> None:
    def table(count: int, spelling: str) -> str:
        rows = [row | {"started": day(n, spelling)} for n, row in enumerate(nights(count, step))]
        return write_csv(scalebench, "in.csv", *rows[::-1])

    for spelling in ("%d/%m/%Y", "%m/%d/%y 2:00 AM", "%d %b %Y"):
        assert changes(scalebench, table(100, spelling)) == [(day(STEP, spelling), "drop")]
    refusal = scalebench("compare", table(9, "%d/%m/%Y"), "--by", "time", code=2).stderr
    assert "the day or with the month" in refusal
    assert "There is no history" in scalebench("compare", "in.csv").stdout
    assert "`started`" in scalebench("compare", "published", "--by", "time", code=2).stderr


# Stands in for srun: the night's file has the rate that is given for its node.
SRUN = """#!/usr/bin/env bash
node=alone
for word; do
  [[ $word != --nodelist=* ]] || node=${word#*=}
  [[ ${before:-} != --output ]] || output=$word
  before=$word
done
[[ -e $node.csv ]] && exec "$SCALEBENCH" import "$node.csv" -o "$output" >/dev/null
"""


class Nightly:
    def __init__(self, scalebench: Program, root: Path) -> None:
        self.scalebench, self.script, self.count = scalebench, root / "jobs" / "nightly.sbatch", 0
        for name, text in (("srun", SRUN), ("scontrol", '#!/bin/sh\necho "$3" | tr , "\\n"\n')):
            (scalebench.folder / name).write_text(text)
            (scalebench.folder / name).chmod(0o755)

    def __call__(self, **rates: float | None):
        self.count += 1
        for node, rate in rates.items():
            (self.scalebench.folder / f"{node}.csv").unlink(missing_ok=True)
            if rate is not None:
                write_csv(
                    self.scalebench, f"{node}.csv", {"rate": rate, "started": day(self.count)}
                )
        settings = {
            "PATH": f"{self.scalebench.folder}:{self.scalebench.environment['PATH']}",
            "SCALEBENCH": str(self.scalebench.binary),
            "NIGHTS": "my nights",
            "SLURM_JOB_ID": f"{self.count:03}",
            "SLURM_JOB_NODELIST": ",".join(rates),
            "SLURM_JOB_NUM_NODES": str(len(rates)),
            "SLURM_CPUS_PER_TASK": "1",
            "SLURM_NTASKS_PER_NODE": "1",
        }
        return self.scalebench.run(["bash", self.script], env=settings, code=None)

    def kept(self, node: str = "") -> list[int]:
        folder = self.scalebench.folder / "my nights" / node
        return [len(list((folder / kind).iterdir())) for kind in ("good", "unclear", "failed")]


def test_a_slow_decline_cannot_drag_the_baseline_down(scalebench: Program, root: Path) -> None:
    nightly = Nightly(scalebench, root)
    codes = [nightly(alone=1000 * 0.98**night).returncode for night in range(6)]
    assert codes == [0, 0, 0, 0, 3, 3]  # from 922 on
    assert nightly.kept() == [3, 1, 2]  # 941 is under the ratio
    assert "<svg" in (scalebench.folder / "my nights" / "history.html").read_text()


def test_a_small_loss_cannot_stay_in_doubt(scalebench: Program, root: Path) -> None:
    nightly = Nightly(scalebench, root)
    rates = (1000, 1015, 985, 962, 961, 963, 962, 1000)
    codes = [nightly(alone=rate).returncode for rate in rates]
    assert codes[:4] == [0, 0, 0, 0] and codes[-2:] == [3, 0] and nightly.kept()[0] == 4


def test_each_node_of_a_list_has_its_own_nights(scalebench: Program, root: Path) -> None:
    nightly = Nightly(scalebench, root)
    assert nightly(a=1000, b=500, c=1000).returncode == 0
    dead = nightly(a=1000, b=500, c=None)
    assert dead.returncode == 1 and "c: FAILED, with exit code 1" in dead.stdout
    slow = nightly(a=500, b=500, c=None)
    assert slow.returncode == 3 and "a: FAILED the gate\nb: passed\n" in slow.stdout
    assert [nightly.kept(node) for node in "abc"] == [[2, 0, 1], [3, 0, 0], [1, 0, 0]]
