"""Time and memory for ranking a fleet: copies of one results file, each from another host.

usage: many_hosts.py SCALEBENCH FILE [HOSTS]
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py

SCATTER = 0.01
SLOW_HOST = "node0007"


def scale_rates(file: h5py.File, speed: float) -> None:
    for curve in file["curves"].values():
        for name in ("images_per_sec", "images_per_sec_low", "images_per_sec_high"):
            curve[name][:] *= speed


def write_fleet(original: Path, folder: Path, hosts: int) -> list[str]:
    generator = random.Random(1)
    names = [f"node{number:04}" for number in range(hosts)]
    for host in names:
        speed = generator.lognormvariate(0, SCATTER) * (0.9 if host == SLOW_HOST else 1)
        with h5py.File(shutil.copyfile(original, folder / f"{host}.h5"), "r+") as file:
            ranks = len(file["system/host"])
            del file["system/host"]
            file["system/host"] = [host] * ranks
            scale_rates(file, speed)
    return [f"{host}.h5" for host in names]


def timed(command: list[str], folder: str) -> str:
    """Runs the command, prints its time and memory, and gives its output."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        if status != 0:
            sys.exit(f"{command[1]} failed")
        cpu = usage.ru_utime + usage.ru_stime
        megabytes = usage.ru_maxrss * 1024 / 1e6
        print(f"{command[1]}: {seconds:.1f} s, {cpu:.1f} s of CPU time, {megabytes:.0f} MB")
        output.seek(0)
        return output.read()


def main() -> None:
    program, original = (Path(name).resolve() for name in sys.argv[1:3])
    hosts = int(sys.argv[3]) if len(sys.argv) > 3 else 1000
    print(f"{hosts} files of {original.stat().st_size / 1e3:.0f} kB")
    with tempfile.TemporaryDirectory() as folder:
        files = write_fleet(original, Path(folder), hosts)
        command = [str(program), "compare", *files, "--by", "host", "--format", "json"]
        rows = json.loads(timed(command, folder))
    slower = sorted({row["host"] for row in rows if row["verdict"] == "slower"})
    print(f"slower: {', '.join(slower)}; {SLOW_HOST} was made 10% slow")


if __name__ == "__main__":
    main()
