#!/usr/bin/env python3
"""Races scalebench against PyTorch (peer.py) on the same GPU and cuDNN, and prints Markdown.

Several peers compile at once, on the CPU; only one program at a time runs on the GPU.
The peer has no fp8, so such a row is set against bf16, and says so.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import h5py
from torch_models import MODELS

BENCH = Path(__file__).resolve().parent
DEFAULT_ROWS = (
    "resnet50:fp16:256",
    "resnet50:fp16:256:ampere",
    "resnet50:fp16:256:volta",
    "resnet50:fp16:256:portable",
    "resnet50:fp16:64",
    "resnet50:fp16:32",
    "resnet50:tf32:256",
    "resnet50:fp32:64:pascal",
    "vgg19:fp32:32:pascal",
    "inception3:fp32:32:pascal",
    "resnet110:fp16:512",
    "resnet110:fp16:512:ampere",
    "resnet110:fp16:512:volta",
    "inception3:fp16:32",
    "vgg19:fp16:32",
    "resnet18:fp16:256",
    "resnet101:bf16:128",
    "mobilenet_v2:fp16:128",
    "mobilenet_v2:fp16:128:volta",
    "mobilenet_v2:fp32:64:pascal",
    "efficientnet_b0:fp16:128",
    "efficientnet_b0:fp16:128:volta",
    "efficientnet_b0:fp32:64:pascal",
    "convnext_tiny:bf16:128",
    "convnext_tiny:fp32:64:pascal",
    "resnext50_32x4d:fp16:128",
    "resnext50_32x4d:fp32:64:pascal",
    "gpt2:bf16:32",
    "gpt2:fp8:32",
    "gpt2:fp32:8:pascal",
    "gpt2:tf32:8",
    "gpt2:fp16:16:volta",
    "gpt2-medium:bf16:16",
    "llama3.2-1b:bf16:8",
    "llama3.2-1b:fp8:8",
    "qwen3-0.6b:bf16:8",
    "smollm2-135m:bf16:16",
    "llama3.1-8b:layers=6:bf16:4x4096",
    "vit_b_16:bf16:256",
    "vit_l_16:bf16:128",
)


class Work(NamedTuple):
    model: str
    precision: str
    batch_size: int
    sequence_length: int | None = None

    def flags(self, device: str) -> list[str]:
        named = self._asdict() | {"device": device}
        return [f"--{name.replace('_', '-')}={value}" for name, value in named.items() if value]

    def for_peer(self) -> "Work":
        return self._replace(precision="bf16") if self.precision == "fp8" else self


def parse_row(text: str) -> tuple[Work, str]:
    fields = text.split(":")
    while len(fields) > 1 and "=" in fields[1]:  # the model's own settings
        fields[:2] = [":".join(fields[:2])]
    batch = re.fullmatch(r"(\d+)(?:x(\d+))?", fields[2]) if len(fields) in (3, 4) else None
    if not batch:
        raise argparse.ArgumentTypeError(f"'{text}' is not like resnet50:fp16:256[:volta]")
    tokens = int(batch[2]) if batch[2] else None
    return Work(fields[0], fields[1], int(batch[1]), tokens), (*fields, "fastest")[3]


def with_torchs_cudnn() -> dict[str, str]:
    """The environment in which scalebench loads the cuDNN of PyTorch's wheel."""
    wheels = importlib.util.find_spec("nvidia")
    folders = [f"{root}/cudnn/lib" for root in wheels and wheels.submodule_search_locations or []]
    path = filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")])
    return os.environ | {"LD_LIBRARY_PATH": ":".join(path)}


def time_scalebench(options: argparse.Namespace, work: Work, kernels: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "results.h5"
        command = [options.scalebench, *work.flags(options.device), f"--kernels={kernels}"]
        subprocess.run(
            [*command, "-o", output],
            env=with_torchs_cudnn(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )
        with h5py.File(output) as results:
            (curve,) = results["curves"].values()
            return {
                "gpu": curve.attrs["gpu"],
                "cudnn": results["system/versions"].attrs.get("cudnn"),
                "images_per_sec": float(curve["images_per_sec"][0]),
                "gib": float(curve["memory_bytes"][0]) / 2**30,
            }


def dotted(cudnn: int | None) -> str | None:
    return f"{cudnn // 10000}.{cudnn // 100 % 100}.{cudnn % 100}" if cudnn else None


def peer_commands(work: Work, device: str) -> list[list[str]]:
    """Without tensor cores the faster layout depends on the network, so both are timed."""
    command = [sys.executable, str(BENCH / "peer.py"), *work.flags(device), "--wait"]
    if work.precision == "fp32" and work.model in MODELS:
        return [command, [*command, "--channels-last"]]
    return [command]


def wait_until_compiled(peer: subprocess.Popen[str]) -> None:
    assert peer.stdout is not None
    while peer.stdout.readline() not in ("compiled\n", ""):
        pass


def time_peer(peer: subprocess.Popen[str]) -> dict[str, Any]:
    printed = peer.communicate("\n")[0]
    if peer.returncode != 0:
        return {"error": f"peer.py exited with {peer.returncode}"}
    return json.loads(printed.splitlines()[-1])


def fastest(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """A run that failed might have been the fastest, so its error is the result."""
    best, *others = sorted(runs, key=lambda run: -run.get("images_per_sec", math.inf))
    return best | {"other_runs": others}


def race(
    options: argparse.Namespace, peer_work: Work, rows: list[tuple[Work, str]], gpu: threading.Lock
) -> list[dict[str, Any]]:
    """The rows that share one peer. A side that fails has an `error` and no figure."""
    pipe = subprocess.PIPE
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            for command in peer_commands(peer_work, options.device)
        ]
        for process in processes:
            wait_until_compiled(process)
        with gpu:
            peer = fastest([time_peer(process) for process in processes])
            peer["precision"] = peer_work.precision
            return [make_row(options, work, kernels, peer) for work, kernels in rows]


def make_row(
    options: argparse.Namespace, work: Work, kernels: str, peer: dict[str, Any]
) -> dict[str, Any]:
    try:
        ours = time_scalebench(options, work, kernels)
    except subprocess.CalledProcessError as failure:
        ours = {"error": failure.stderr.strip().rpartition("\n")[2] or str(failure)}
    row = work._asdict() | {"kernels": kernels, "scalebench": ours, "pytorch": peer}
    if errors := [side["error"] for side in (ours, peer) if "error" in side]:
        row["error"] = "; ".join(errors)
    elif options.device == "cuda" and ours["cudnn"] != dotted(peer["cudnn"]):
        row["error"] = f"cuDNN {ours['cudnn']} against {dotted(peer['cudnn'])}"
    else:
        row["ratio"] = ours["images_per_sec"] / peer["images_per_sec"]
    print(markdown_row(row), file=sys.stderr, flush=True)
    return row


def markdown_row(row: dict[str, Any]) -> str:
    ours, peer = row["scalebench"], row["pytorch"]
    cells = [str(row[key]) for key in ("model", "precision", "batch_size", "kernels")]
    if row["sequence_length"]:
        cells[2] += f" x {row['sequence_length']:,} tokens"
    if peer["precision"] != row["precision"]:
        cells[1] += f", against {peer['precision']}"
    rates = [side.get("images_per_sec") for side in (ours, peer)]
    cells += [f"{rate:,.1f}" if rate else "" for rate in rates]
    cells.append(row.get("error") or f"{row['ratio']:.2f}")
    cells += [f"{gib:.2f}" if gib else "" for gib in (ours.get("gib"), peer.get("peak_gib"))]
    return f"| {' | '.join(cells)} |"


def markdown(rows: list[dict[str, Any]]) -> str:
    lines = [
        "| model | precision | batch | kernels | scalebench | PyTorch | ratio | our GiB | its GiB |"
    ]
    lines += ["|---|---|--:|---|--:|--:|--:|--:|--:|", *map(markdown_row, rows)]
    if done := next((row for row in rows if "ratio" in row), None):
        ours, peer = done["scalebench"], done["pytorch"]
        lines += ["", "Rates are images or sequences a second."]
        lines += ["", f"{ours['gpu']}; cuDNN {ours['cudnn'] or 'unused'}; PyTorch {peer['torch']}."]
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", nargs="*", type=parse_row, metavar="MODEL:PRECISION:BATCH[xTOKENS][:KERNELS]"
    )
    parser.add_argument("--scalebench", type=Path, default=BENCH.parent / "build" / "scalebench")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument(
        "--jobs",
        type=int,
        default=max((os.cpu_count() or 1) // 2, 1),
        help="peers that may compile at once; with 1, nothing compiles while a row is timed",
    )
    options = parser.parse_args()
    if not options.scalebench.is_file():
        parser.error(f"{options.scalebench} is missing: build it, or name it with --scalebench")
    options.scalebench = options.scalebench.resolve()

    rows_by_peer: dict[Work, list[tuple[Work, str]]] = {}
    for work, kernels in options.rows or map(parse_row, DEFAULT_ROWS):
        rows_by_peer.setdefault(work.for_peer(), []).append((work, kernels))
    gpu = threading.Lock()
    with ThreadPoolExecutor(options.jobs) as pool:
        races = pool.map(lambda item: race(options, item[0], item[1], gpu), rows_by_peer.items())
        rows = [row for raced in races for row in raced]
    print(markdown(rows))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
