"""Jobs that are killed, frozen, misconfigured or short of room.

SCALEBENCH_KILLS sets how many seeded kills are tried.
"""

import glob
import os
import random
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import h5py
import pytest
from test_run import BRIEF, TINY, curves, statuses

ENDLESS = (*TINY, "--steps", 10**8, "--warmup", 1)
ENDLESS_WARMUP = (*TINY, "--warmup", 10**8)
PATIENCE = 300  # seconds, after which a test gives up; no assertion is about speed
SWEEP = (*BRIEF, "--batch-size", "2,3,4", "-o", "x.h5")


def ranks_of(launcher):
    """Process ids by rank, of those that have started."""
    found = {}
    for children in Path(f"/proc/{launcher.pid}/task").glob("*/children"):
        for pid in read_or_empty(children).split():
            environment = read_or_empty(Path(f"/proc/{pid}/environ"))
            if rank := re.search(r"OMPI_COMM_WORLD_RANK=(\d+)", environment):
                found[int(rank[1])] = int(pid)
    return found


def read_or_empty(path):
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def read_until(job, words):
    seen = ""
    while words not in seen:
        line = job.stderr.readline()
        assert line, seen
        seen += line
    return seen


def wait_until(condition, otherwise):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, otherwise
        time.sleep(0.05)


def assert_all_end(pids):
    # A dying process keeps its files, and so its locks, for longer than its memory.
    def have_ended():
        return not any(glob.glob(f"/proc/{pid}/task/*/fd/*") for pid in pids)

    wait_until(have_ended, "a rank is still running")


class WatchedJob:
    """An endless job whose watchdogs start only once it trains, however slowly it starts."""

    def __init__(self, scalebench, *options, ranks):
        self.ticks = scalebench.folder / "ticks"
        scalebench.script_time(WATCHDOG_TICKS=self.ticks)
        self.process = scalebench.start(*ENDLESS_WARMUP, *options, ranks=ranks)
        read_until(self.process, "warming up")
        self.ranks = ranks_of(self.process)

    def watch(self, ticks):
        """Lets each rank's watchdog look that many times more, a tenth of a second apart."""
        self.ticks.write_text("")

        def have_looked():
            assert self.process.poll() is None, self.process.stderr.read()
            seen = self.ticks.read_text().split()
            return all(seen.count(str(pid)) > ticks for pid in self.ranks.values())

        wait_until(have_looked, "a watchdog has stopped")


def finished_points(path):
    """Each one's rate and raw samples, by its batch size and rank count."""
    if not path.exists():
        return {}
    with h5py.File(path) as file:
        return {
            (curve["batch_size"][index], gpus): (
                curve["images_per_sec"][index],
                *(data[:].tobytes() for data in samples(curve["points"][str(gpus)])),
            )
            for curve in file["curves"].values()
            for index, gpus in enumerate(curve["gpus"])
            if statuses(curve)[index] == "ok"
        }


def samples(point):
    return point["step_ms"], point["compute_ms"], point["loss"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCALEBENCH_KILLS", 6))))
def test_a_killed_job_keeps_what_it_reported_and_resumes(scalebench, tmp_path, seed):
    choose = random.Random(seed)
    job = scalebench.start(*SWEEP, "--resume", ranks=2)
    # Each of the six points says that it warms up, that it is timed, and its rate.
    progress = "".join(job.stderr.readline() for _ in range(choose.randrange(3 * 6)))
    ranks = ranks_of(job)
    victim = ranks.get(choose.choice([0, 1, "launcher"]), job.pid)
    subprocess.run(["kill", choose.choice(["-KILL", "-TERM"]), str(victim)], capture_output=True)
    progress += job.stderr.read()
    job.wait(timeout=PATIENCE)
    assert_all_end(ranks.values())

    kept = finished_points(tmp_path / "x.h5")
    for batch, gpus, rate in re.findall(r"batch (\d+), (\d+) ranks?: ([\d.]+) images", progress):
        assert f"{kept[int(batch), int(gpus)][0]:.2f}" == rate

    scalebench(*SWEEP, "--resume", ranks=2)
    final = finished_points(tmp_path / "x.h5")
    assert len(final) == 6
    assert kept.items() <= final.items()


def test_resuming_a_finished_file_changes_nothing(scalebench, tmp_path):
    scalebench(*SWEEP)
    before = (tmp_path / "x.h5").read_bytes()
    assert "images/sec" in scalebench(*SWEEP, "--resume").stdout
    refusal = scalebench(*SWEEP, "--resume", "--steps", 4, ranks=2, code=2).stderr
    assert "--steps is 3 in the file but 4 now" in refusal
    assert "the number of ranks is 1 in the file but 2 now" in refusal
    assert (tmp_path / "x.h5").read_bytes() == before


@pytest.mark.parametrize("frozen", [0, 1, 2], ids=["rank 0", "a busy rank", "an idle rank"])
def test_a_frozen_rank_is_named_and_ends_the_job(scalebench, frozen):
    job = WatchedJob(scalebench, "--gpu-counts", 2, "--timeout", 4, ranks=3)
    job.watch(ticks=1)  # for the phase to reach the other ranks
    os.kill(job.ranks[frozen], signal.SIGSTOP)
    _, errors = job.process.communicate(timeout=PATIENCE)
    assert job.process.returncode == 1
    assert frozen == 0 or "interrupted" not in errors
    (message,) = [line for line in errors.splitlines() if "timed out" in line]
    assert "resnet20 fp32, batch 2, 2 ranks" in message
    # By the watchdog's own clock, which skips at most a second.
    assert re.search(f"from rank {frozen} on {os.uname().nodename} for [2-5] s", message)
    assert_all_end(job.ranks.values())


def test_a_rank_that_never_starts_mpi_ends_the_job(scalebench):
    command = scalebench.command(*BRIEF, "--timeout", 2, ranks=1)
    result = scalebench.run([*command, ":", "-np", 1, "sleep", 2 * PATIENCE], code=1)
    assert "timed out while starting MPI: no progress for 2 s" in result.stderr


def test_a_dead_rank_ends_the_job(scalebench):
    job = scalebench.start(*ENDLESS, "--gpu-counts", 2, ranks=2)
    read_until(job, "warming up")
    ranks = ranks_of(job)
    os.kill(ranks[1], signal.SIGKILL)
    assert job.wait(timeout=PATIENCE) != 0
    assert_all_end(ranks.values())


def test_long_work_and_a_suspended_job_are_no_hang(scalebench):
    job = WatchedJob(scalebench, "--gpu-counts", 1, "--timeout", 3, ranks=2)
    job.watch(ticks=40)
    for pause, wait in ((signal.SIGSTOP, 4), (signal.SIGCONT, 0)):
        for pid in job.ranks.values():
            os.kill(pid, pause)
        time.sleep(wait)
    job.watch(ticks=10)
    job.process.terminate()
    assert "timed out" not in job.process.communicate(timeout=PATIENCE)[1]


def test_an_interruption_is_a_failure_that_leaves_only_the_file(scalebench, tmp_path):
    job = scalebench.start(*ENDLESS, "-o", "x.h5")
    read_until(job, "warming up")
    job.send_signal(signal.SIGINT)
    assert job.wait(timeout=PATIENCE) == 1
    assert os.listdir(tmp_path) == ["x.h5"]


def test_a_full_disk_keeps_the_last_good_file_and_prints_the_table(scalebench, tmp_path):
    long_samples = (*SWEEP, "--steps", 100)
    scalebench(*long_samples)
    room = (tmp_path / "x.h5").stat().st_size - 1000
    result = scalebench(
        *long_samples,
        "--overwrite",
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert len(re.findall(r"^resnet20 +fp32", result.stdout, re.MULTILINE)) == 3
    assert "cannot write x.h5" in result.stderr
    assert len(finished_points(tmp_path / "x.h5")) == 2
    assert os.listdir(tmp_path) == ["x.h5"]


def test_a_second_job_cannot_take_the_output(scalebench, tmp_path):
    first = scalebench.start(*ENDLESS, "-o", "x.h5")
    read_until(first, "warming up")
    before = (tmp_path / "x.h5").read_bytes()
    assert "another job" in scalebench(*BRIEF, "-o", "x.h5", "--overwrite", code=2).stderr
    assert (tmp_path / "x.h5").read_bytes() == before


def test_without_locks_a_job_moves_aside_for_another(scalebench, tmp_path):
    scalebench.script_time(PAUSE_ONCE_THERE="x.h5")
    first = scalebench.start(*BRIEF, "--label", "first", "-o", "x.h5")
    assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
    scalebench.script_time()
    (tmp_path / ".x.h5.lock").unlink()
    scalebench(*BRIEF, "--label", "second", "-o", "x.h5", "--overwrite")
    first.send_signal(signal.SIGCONT)
    assert "x-2.h5" in first.communicate(timeout=PATIENCE)[1]
    for name, label in (("x-2.h5", "first"), ("x.h5", "second")):
        (curve,) = curves(tmp_path / name)
        assert (curve.attrs["label"], statuses(curve)) == (label, ["ok"])


def test_tasks_that_mpi_did_not_join_are_refused(scalebench):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    assert "--mpi=pmix" in scalebench(*BRIEF, env=step, code=2).stderr
    scalebench(*BRIEF, env={"SLURM_NTASKS": "4"})


@pytest.mark.parametrize(
    "other, words", [(("--seed", 2), "but 2 for rank 1"), (("--config", "lost.toml"), "lost.toml")]
)
def test_ranks_with_other_options_stop_together(scalebench, other, words):
    command = [*scalebench.command(*BRIEF, ranks=1), ":", "-np", 1]
    result = scalebench.run([*command, *scalebench.command(*BRIEF, *other)], code=2)
    assert result.stderr.count(words) == 1


def test_strict_fails_a_run_with_a_straggler(scalebench):
    scalebench.script_time(SCRIPTED_GFLOPS="10 10")
    scalebench(*BRIEF, "--strict", ranks=2)
    scalebench.script_time(SCRIPTED_GFLOPS="10 8")
    said = " ".join(scalebench(*BRIEF, "--strict", ranks=2, code=3).stdout.split())
    assert "The straggler is rank 1" in said and "25% longer" in said


def test_a_slow_link_is_put_down_to_communication(scalebench, tmp_path):
    scalebench.script_time(SCRIPTED_GFLOPS=10, SCRIPTED_MBIT=10)
    scalebench(*BRIEF, "-o", "x.h5", ranks=2)
    (curve,) = curves(tmp_path / "x.h5")
    # Each of two ranks sends as many bytes as it has gradients.
    implied_ms = curve["points/2"].attrs["allreduce_bytes"] * 8 / 10e6 * 1000
    assert curve["communication_ms"][1] == pytest.approx(implied_ms, rel=0.001)


def test_points_fill_nodes_in_turn_whatever_the_launchers_order(scalebench, tmp_path, four_hosts):
    round_robin = ("-np", 8, "--map-by", "node:oversubscribe")
    scalebench.run([*four_hosts, *round_robin, *scalebench.command(*BRIEF, "-o", "x.h5")])
    (curve,) = curves(tmp_path / "x.h5")
    assert list(curve["gpus"]) == [1, 2, 4, 8]
    assert list(curve["nodes"]) == [1, 1, 2, 4]
    hosts = curve["points/4/telemetry/host"].asstr()
    assert list(hosts) == ["host0", "host0", "host1", "host1"]
