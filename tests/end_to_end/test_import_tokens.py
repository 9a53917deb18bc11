"""Logs of language models, made up here in the forms that their programs print."""

import re

import pytest
from figures import FIXTURES
from test_import import refusal
from test_import_kinds import WRAPPINGS, read, wrapped

LLM_C, TITAN = ((FIXTURES / f"{name}.log").read_text() for name in ("llm_c", "torchtitan"))
STEPS = "".join(line for line in LLM_C.splitlines(True) if line.startswith("step"))
COLUMNS = "gpu model precision gpus batch_size accumulate sequence_length tokens_per_sec"
MEDIUM = ("NVIDIA A10", "gpt2-medium", "fp16", 2, 4, 2, 1024, 150_000)
LLAMA = ("NVIDIA H100", "llama3-8B", None, 8, 2, 1, 8192, 52_000)
MESH = "1-D device mesh with ['dp_shard'], [8]"


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_each_programs_header_gives_the_work_and_its_reports_the_jobs_rate(scalebench, wrapping):
    text = wrapped(LLM_C + TITAN + LLM_C, WRAPPINGS[wrapping])
    assert read(scalebench, text, COLUMNS)[0] == [MEDIUM, MEDIUM, LLAMA]


@pytest.mark.parametrize(
    "steps",
    [
        STEPS,
        re.sub(r"\| loss (.*)\| ([\d.]+ ms).*MFU (.*)", r"| train loss \1| (\2 \3)", STEPS),
        re.sub(r" \| loss (\S+).*\| ([\d.]+ ms).*MFU \|(.*)", r": train loss \1 (\2,\3)", STEPS),
    ],
    ids=["CUDA", "Python", "fp32"],
)
def test_llm_c_reports_alone_need_a_model_and_a_count(scalebench, steps):
    assert "--model" in refusal(scalebench, steps)
    options = ["--model", "gpt2", "--gpus", 1]
    assert read(scalebench, steps * 2, "tokens_per_sec", *options)[0] == [(150_000,)] * 2


def test_llm_c_with_other_sizes_is_another_model(scalebench):
    found, _ = read(scalebench, LLM_C.replace("| 24 ", "| 6  "), "model")
    assert found == [("gpt2:layers=6:width=1024",)]


@pytest.mark.parametrize(
    ("mesh", "expected"),
    [
        ("0-D device mesh with [], []", (1, 2, 6500, "torchtitan")),
        ("2-D device mesh with ('dp', 'tp'), [4, 2]", (8, 1, 52_000, "torchtitan tp=2")),
        (
            "device mesh with parallelism: pp=4, dp_replicate=2, dp_shard=2, cp=1, tp=1, ep=2",
            (16, None, 104_000, "torchtitan pp=4 ep=2"),
        ),
    ],
)
def test_torchtitans_rate_is_one_gpus_in_any_mesh(scalebench, mesh, expected):
    columns = "gpus batch_size tokens_per_sec framework"
    assert read(scalebench, TITAN.replace(MESH, mesh), columns)[0] == [expected]


def test_ranks_that_all_report_make_one_run(scalebench):
    text = "".join(line + line.replace("rank0", "rank1") for line in TITAN.splitlines(True))
    assert read(scalebench, text, COLUMNS)[0] == [LLAMA]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (LLM_C.replace("4.700000", "-nan"), "invalid"),
        (LLM_C.replace(STEPS, "[CUDA ERROR] at file a.cu:1:\nout of memory\n"), "out_of_memory"),
        (TITAN.replace("7.0000", "nan"), "invalid"),
        (TITAN + "torch.OutOfMemoryError: CUDA out of memory.\n", "out_of_memory"),
    ],
    ids=["llm.c nan", "llm.c memory", "torchtitan nan", "torchtitan memory"],
)
def test_a_failed_run_has_no_rate(scalebench, text, status):
    assert read(scalebench, text, "status tokens_per_sec")[0] == [(status, None)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LLM_C.replace("109.23", "218.46"), "not its batch over its step time"),
        (LLM_C.split("step    2")[0], "cut short"),
        (TITAN.split("6,400")[0] + "6", "cut short"),
        (TITAN.replace("sequence length", "length"), "--sequence-length"),
    ],
    ids=["arithmetic", "first step alone", "half a number", "no length"],
)
def test_a_run_with_no_sure_rate_says_why(scalebench, text, cause):
    assert cause in refusal(scalebench, text)
