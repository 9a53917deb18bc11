"""Time and memory for a history: copies of one results file, each from another night.

usage: many_nights.py SCALEBENCH FILE [NIGHTS]
"""

import datetime
import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import h5py
from many_hosts import scale_rates, timed

SCATTER = 0.02
STEP = 0.94


def write_nights(original: Path, folder: Path, nights: int, first_slow: int) -> list[str]:
    generator = random.Random(1)
    days = [datetime.date(2025, 1, 1) + datetime.timedelta(night) for night in range(nights)]
    for night, day in enumerate(days):
        speed = generator.lognormvariate(0, SCATTER) * (1 if night < first_slow else STEP)
        with h5py.File(shutil.copyfile(original, folder / f"{day}.h5"), "r+") as file:
            file.attrs["started"] = f"{day}T02:00:00Z"
            scale_rates(file, speed)
    return [f"{day}.h5" for day in days]


def main() -> None:
    program, original = (Path(name).resolve() for name in sys.argv[1:3])
    nights = int(sys.argv[3]) if len(sys.argv) > 3 else 1000
    first_slow = 2 * nights // 3
    print(f"{nights} files of {original.stat().st_size / 1e3:.0f} kB")
    with tempfile.TemporaryDirectory() as folder:
        files = write_nights(original, Path(folder), nights, first_slow)
        command = [str(program), "compare", *files, "--by", "time", "--format", "json"]
        rows = json.loads(timed(command, folder))
        timed([str(program), "report", *files, "-o", "history.html"], folder)
    found = sorted({row["file"] for row in rows if row["change"]})
    print(f"changes: {', '.join(found)}; the rate was lowered from {files[first_slow]} on")


if __name__ == "__main__":
    main()
