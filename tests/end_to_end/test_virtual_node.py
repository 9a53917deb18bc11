"""build/virtual_node, as a person types it. tests/check judges the nodes in detail."""

import json
from pathlib import Path

import pytest
from conftest import ROOT, Program

NODES = ROOT / "tests" / "check" / "nodes"


def virtual_node(scalebench: Program, node: Path | str, *options: str, code: int):
    program = Path(scalebench.binary).with_name("virtual_node")
    return scalebench.run([program, node, *options], code=code)


@pytest.mark.parametrize(
    ("name", "failures"),
    [
        ("healthy/four-1080ti", set()),
        ("healthy/h100-hbm2e", set()),
        ("faulty/badly-seated", {("0000:12:00.0", "pcie-width")}),
        ("faulty/fatal-xid", {("0000:11:00.0", "xid")}),
    ],
)
def test_a_described_node_has_checks_output_and_exit_code(scalebench, name, failures):
    options = "--level", "standard", "--format", "json"
    done = virtual_node(scalebench, NODES / f"{name}.toml", *options, code=3 if failures else 0)
    rows = json.loads(done.stdout)
    assert {(r["pci_address"], r["check"]) for r in rows if r["status"] == "fail"} == failures
    assert {r["status"] for r in rows if r["check"] == "training-step"} == {"pass"}


def test_cuda_that_cannot_start_names_the_fabric_manager(scalebench):
    done = virtual_node(scalebench, NODES / "faulty" / "cuda-cannot-start.toml", code=3)
    assert "fabric manager" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("speed = 1", "'speed'"),
        ("gpu1.gemm = 1", "gpus = 1"),
        ("gemm = 'x'", "number"),
        ("=", ":1:"),
    ],
)
def test_a_bad_description_is_refused(scalebench, text, cause):
    (scalebench.folder / "node.toml").write_text(text)
    assert cause in virtual_node(scalebench, "node.toml", code=2).stderr


def test_the_record_names_the_bad_card_and_its_remedy(scalebench: Program) -> None:
    virtual_node(scalebench, NODES / "faulty" / "badly-seated.toml", "-o", "node.h5", code=3)
    rows = json.loads(scalebench("show", "node.h5", "--by", "check", "--format", "json").stdout)
    (bad,) = [row for row in rows if row["status"] == "fail"]
    assert bad["serial"].endswith("2") and bad["vbios"] and bad["driver"]
    assert bad["advice"].startswith("Reseat") and bad["node_verdict"] == "failed"
