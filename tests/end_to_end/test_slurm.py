"""Every script in jobs/, submitted to a real Slurm that lives in private namespaces."""

import json
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import pytest
from conftest import Program

TINY = "--device cpu --model resnet20 --batch-size 2 --steps 10 --warmup 1".split()
TWO_RANKS = ["--gpus-per-node=2", "--ntasks-per-node=2"]


class Cluster:
    """Runs Slurm's commands inside the namespaces, from a folder with a space in its name."""

    def __init__(self, program, root, unshare):
        self.program = program
        self.folder = program.folder / "my results"
        self.jobs = shutil.copytree(root / "jobs", self.folder / "job scripts")
        binary = self.folder / "scale bench"
        binary.symlink_to(program.binary)
        own = f"/proc/{unshare.pid}/ns"
        self.enter = ["nsenter", f"--pid={own}/pid_for_children", f"--mount={own}/mnt"]
        self.enter += [f"--net={own}/net", f"--uts={own}/uts", f"--root=/proc/{unshare.pid}/root"]
        self.enter += ["env", "-C", self.folder]
        program.environment = {
            name: value
            for name, value in program.environment.items()
            if not name.startswith(("SLURM", "SBATCH", "SRUN"))
        } | {
            "SLURM_CONF": str(program.folder / "slurm.conf"),
            "SCALEBENCH": str(binary),
            "SLURM_PMIX_FENCE": "ring",  # see docs/troubleshooting.md
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
        }

    def __call__(self, *command, **options):
        return self.program.run([*self.enter, *command], **options).stdout.strip()

    def submit(self, site, script, options, **settings):
        return self("sbatch", "--parsable", *site, self.jobs / script, *options, env=settings)

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self("scontrol", "show", "job", job))[1]

    def log(self, job):
        path = self.folder / f"scalebench-{job}.log"
        return path.read_text() if path.exists() else ""

    def wait_until(self, condition, job):
        deadline = time.monotonic() + 240
        while not condition():
            assert time.monotonic() < deadline, self("squeue") + self.log(job)
            time.sleep(0.3)

    def finish(self, job, state="COMPLETED"):
        self.wait_until(lambda: not self("squeue", "--noheader", "--jobs", job), job)
        assert self.field(job, "JobState") == state, self.log(job)
        return self.log(job)


def run_cluster(
    program: Program, root: Path, private: list[str], rates: list[str]
) -> Iterator[Cluster]:
    for tool in ("slurmctld", "slurmd", "sbatch", "munged"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    script = root / "tests" / "end_to_end" / "slurm_cluster.sh"
    unshare = program.spawn(
        [*private, "bash", script, *rates], stdin=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    lines: list[str] = []
    while f"{len(rates) or 2} idle\n" not in lines:
        lines.append(unshare.stdout.readline())
        assert lines[-1], "".join(lines)
    yield Cluster(program, root, unshare)
    unshare.communicate(timeout=30)


@pytest.fixture(scope="module")
def slurm(module_scalebench, root, private):
    yield from run_cluster(module_scalebench, root, private, [])


def run_network(program: Program, root: Path, private: list[str], rates: str) -> Iterator[Cluster]:
    for cluster in run_cluster(program, root, private, rates.split()):
        program.environment["OMPI_MCA_btl_tcp_if_include"] = "eth0"
        yield cluster


@pytest.fixture
def slow_node2(scalebench: Program, root: Path, private: list[str]) -> Iterator[Cluster]:
    yield from run_network(scalebench, root, private, "200mbit 20mbit 200mbit")


@pytest.fixture
def three_nodes(scalebench: Program, root: Path, private: list[str]) -> Iterator[Cluster]:
    yield from run_network(scalebench, root, private, "10gbit " * 3)


def column(path, name):
    with h5py.File(path) as file:
        values = [value for curve in file["curves"].values() for value in curve[name][:]]
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def test_one_node_passes_options_through(slurm):
    job = slurm.submit(TWO_RANKS, "one-node.sbatch", [*TINY, "--label", "rack 7; $(id)"])
    assert "rack 7; $(id)" in slurm.finish(job)
    assert column(slurm.folder / f"scalebench-{job}.h5", "gpus") == [1, 2]
    assert column(slurm.folder / f"scalebench-{job}.h5", "status") == ["ok", "ok"]


def test_a_launch_without_pmix_fails_and_names_it(slurm):
    job = slurm.submit(TWO_RANKS, "one-node.sbatch", TINY, MPI_PLUGIN="none")
    assert "--mpi=pmix" in slurm.finish(job, "FAILED")
    assert not (slurm.folder / f"scalebench-{job}.h5").exists()


def test_many_nodes_probes_the_links_and_fills_nodes_in_turn(slurm):
    site = [*TWO_RANKS, "--nodes=2", "--distribution=cyclic"]
    options = [*TINY, "--gpu-counts", "2,4"]
    slurm.finish(slurm.submit(site, "many-nodes.sbatch", options, RESULTS="two nodes.h5"))
    assert column(slurm.folder / "two nodes.h5", "nodes") == [1, 2]
    assert column(slurm.folder / "two nodes.h5", "status") == ["ok", "ok"]
    links = slurm.program("show", slurm.folder / "two nodes-links.h5", "--by", "probe").stdout
    assert "pair" in links


def test_many_nodes_probes_the_links_after_a_failed_run_too(slurm):
    site = [*TWO_RANKS, "--nodes=2"]
    options = ["--device", "cpu", "--model", "resnet20", "--batch-size", "16000000"]
    job = slurm.submit(site, "many-nodes.sbatch", options, RESULTS="failed.h5")
    slurm.finish(job, "FAILED")
    assert "ok" not in column(slurm.folder / "failed.h5", "status")
    assert "pair" in slurm.program("show", slurm.folder / "failed-links.h5", "--by", "probe").stdout
    again = slurm.submit(site, "many-nodes.sbatch", [*options, "--resume"], RESULTS="failed.h5")
    assert "exists" not in slurm.finish(again, "FAILED")
    assert slurm.field(again, "ExitCode") == "1:0"


def test_the_array_runs_on_each_gpu_type_and_is_gathered(slurm):
    said = slurm(slurm.jobs / "gpu-types.sh", "--time=9", "--", *TINY, env={"GPUS": "2"})
    array, gather = re.findall(r"\d+", said)[:2]
    comparison = slurm.finish(gather)
    assert [slurm.field(f"{array}_{task}", "NodeList") for task in (0, 1)] == ["node1", "node2"]
    for kind in ("1080ti", "titanv"):
        assert column(slurm.folder / f"scalebench-{array}-{kind}.h5", "status") == ["ok", "ok"]
    assert "resnet20" in comparison
    assert "<svg" in (slurm.folder / f"scalebench-{array}.html").read_text()


def test_an_unknown_gpu_type_leaves_no_job_behind(slurm):
    slurm(slurm.jobs / "gpu-types.sh", *TINY, env={"GPU_TYPES": "1080ti voodoo"}, code=2)
    assert slurm("squeue", "--noheader") == ""


def test_a_requeued_job_keeps_its_points_and_measures_the_rest(slurm):
    job = slurm.submit(TWO_RANKS, "resume.sbatch", [*TINY, "--duration", "4"])
    results = slurm.folder / f"scalebench-{job}.h5"
    slurm.wait_until(lambda: results.exists() and "ok" in column(results, "status"), job)
    first_rate = column(results, "images_per_sec")[0]
    slurm("scancel", "--batch", "--signal=USR1", job)  # as the time limit's warning does
    slurm.finish(job)
    assert slurm.field(job, "Restarts") == "1"
    assert column(results, "status") == ["ok", "ok"]
    assert column(results, "images_per_sec")[0] == first_rate


def test_the_nightly_gate_keeps_good_nights_and_fails_a_slow_one(slurm):
    nights = slurm.folder / "nights; $(id)"

    def night(state):
        site = ["--gpus-per-node=1", "--ntasks-per-node=1"]
        job = slurm.submit(site, "nightly.sbatch", TINY, NIGHTS=nights.name)
        return slurm.finish(job, state), slurm.field(job, "ExitCode")

    def scale_first_night(factor):
        with h5py.File(min((nights / "good").iterdir()), "r+") as file:
            for name in ("images_per_sec", "images_per_sec_low", "images_per_sec_high"):
                file["curves/000"][name][0] *= factor

    assert "starts the baseline" in night("COMPLETED")[0]
    scale_first_night(1e4)
    log, code = night("FAILED")
    assert "is slower" in log and code == "3:0"
    scale_first_night(1e-8)
    night("COMPLETED")
    assert [len(list((nights / kind).iterdir())) for kind in ("good", "failed")] == [2, 1]


def test_a_nightly_job_does_not_wait_for_ever_for_a_node_that_is_down(slurm):
    slurm("scontrol", "update", "nodename=node2", "state=drain", "reason=dead")
    site = ["--nodelist=node[1-2]", "--gpus-per-node=1", "--ntasks-per-node=1"]
    try:
        job = slurm.submit(site, "nightly.sbatch", TINY)
        assert slurm.field(job, "Deadline") != "N/A"
        slurm("scontrol", "update", f"job={job}", "timelimit=1", "deadline=now+65")
        slurm.finish(job, "DEADLINE")
    finally:
        slurm("scontrol", "update", "nodename=node2", "state=resume")


def test_the_nightly_gate_covers_a_list_of_nodes(slurm):
    site = ["--nodelist=node[1-2]", "--gpus-per-node=1", "--ntasks-per-node=1"]
    log = slurm.finish(slurm.submit(site, "nightly.sbatch", TINY, NIGHTS="racks"))
    for node in ("node1", "node2"):
        (night,) = (slurm.folder / "racks" / node / "good").iterdir()
        with h5py.File(night) as file:
            assert len(file["system/host"]) == 1
        assert f"{node}: passed" in log and (night.parents[1] / "history.html").exists()


def drained(slurm: Cluster) -> dict[str, str]:
    lines = slurm("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N %E").splitlines()
    return dict(line.split(" ", 1) for line in lines)


@pytest.mark.alone
def test_acceptance_names_a_throttled_link_and_the_health_check_drains_that_node(
    slow_node2: Cluster,
) -> None:
    slurm = slow_node2
    site, options = ["--nodelist=node[1-3]"], ["--device", "cpu"]
    report = slurm.folder / "racks; $(id)"
    job = slurm.submit(site, "acceptance.sbatch", options, REPORT=report.name)
    log = slurm.finish(job, "FAILED")
    assert slurm.field(job, "ExitCode") == "3:0", log
    assert (report / "good.txt").read_text() == "node1\nnode3\n", log
    (bad,) = (report / "bad.txt").read_text().splitlines()
    assert bad.startswith("node2\tnetwork: It is slow with each of its 2 partners")
    assert bad in log
    assert "2 of 3 nodes accepted" in (report / "report.html").read_text()

    for expected in ([], ["node2"]):
        job = slurm.submit(site, "health-check.sh", [*options, "--level=standard"], STATE="state")
        log = slurm.finish(job)
        assert list(drained(slurm)) == expected, log
    assert drained(slurm)["node2"].startswith("scalebench: network: It is slow")


def test_the_health_check_drains_after_two_failures_with_no_pass_between(slurm: Cluster) -> None:
    """The program is a stand-in here, which prints what a GPU's check would."""
    reason = "It's bad; $(touch planted) `touch planted` State=DOWN."
    labels = 'host="a $(touch planted)",gpu="H100",uuid="GPU-1",check="bandwidth"'
    stand_in = slurm.folder / "stand in"
    stand_in.write_text('#!/bin/sh\ncat metrics\nexit "$CODE"\n')
    stand_in.chmod(0o755)

    def check(status: str, code: int) -> dict[str, str]:
        metrics = f'scalebench_check_status{{{labels},status="{status}"}} 1\n'
        if status == "fail":
            metrics += f'scalebench_check_failure{{{labels},message="{reason}"}} 1\n'
        (slurm.folder / "metrics").write_text(metrics)
        settings = {"SCALEBENCH": str(stand_in), "CODE": str(code), "SLURMD_NODENAME": "node2"}
        settings |= {"STATE": "the state", "TEXTFILE": "text file.prom"}
        slurm(slurm.jobs / "health-check.sh", env=settings, code=1 if code == 1 else 0)
        assert code == 1 or (slurm.folder / "text file.prom").read_text() == metrics
        return drained(slurm)

    for status, code in [("fail", 3), ("pass", 0), ("fail", 3), ("skip", 0), ("fail", 1)]:
        assert check(status, code) == {}
    assert check("fail", 3) == {"node2": f"scalebench: bandwidth GPU-1: {reason}"}
    assert not (slurm.folder / "planted").exists()
    slurm("scontrol", "update", "NodeName=node2", "State=RESUME")

    settings = {"SCALEBENCH": "sh stand-in", "CODE": "3", "SLURMD_NODENAME": "node2"}
    settings |= {"STATE": "the state", "TEXTFILE": "no folder/out.prom", "FAILURES_TO_DRAIN": "1"}
    shutil.copy(stand_in, slurm.folder / "stand-in")
    script = slurm.jobs / "health-check.sh"
    slurm(script, "--format=json", env=settings, code=2)
    slurm(script, env=settings | {"FAILURES_TO_DRAIN": "two"}, code=2)
    assert drained(slurm) == {}
    slurm(script, env=settings, code=1)
    assert list(drained(slurm)) == ["node2"], "metrics that cannot be written must not save a node"
    prolog = {"SCALEBENCH": "false", "STATE": "the state", "SLURM_SCRIPT_CONTEXT": "prolog_slurmd"}
    slurm(slurm.jobs / "health-check.sh", env=prolog, code=0)
    slurm("scontrol", "update", "NodeName=node2", "State=RESUME")


def accept(slurm, *options, nodes=2, **settings):
    """Gives the job's exit code, its three lists, its log and its folder."""
    site = [f"--nodes={nodes}"]
    job = slurm.submit(site, "acceptance.sbatch", ["--device", "cpu", *options], **settings)
    # With a dead node, the job stays in the queue as completing.
    slurm.wait_until(lambda: slurm.field(job, "JobState") not in ("PENDING", "RUNNING"), job)
    folder = slurm.folder / f"scalebench-{job}"
    lists = {
        path.stem: [line.split("\t")[0] for line in path.read_text().splitlines()]
        for path in folder.glob("*.txt")
        if path.stem != "check" and path.read_text()
    }
    return int(slurm.field(job, "ExitCode").split(":")[0]), lists, slurm.log(job), folder


def check_rows(slurm, folder):
    shown = slurm.program("show", folder / "results.h5", "--by", "check", "--format", "json")
    return json.loads(shown.stdout)


def test_acceptance_runs_the_burn_in_that_is_asked_for(slurm):
    program = f"env A=1 {slurm.program.binary}"
    code, lists, log, folder = accept(slurm, "--level=Burn-In", "--duration", 1, SCALEBENCH=program)
    assert (code, lists) == (0, {"good": ["node1", "node2"]}), log
    burnt = [row for row in check_rows(slurm, folder) if row["check"] == "silent-corruption"]
    assert [row["status"] for row in burnt] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("options", "settings", "cause"),
    [
        ([], {"BURN_IN_SECONDS": "3600"}, "--time=68"),
        (["--level", "burn-in", "--duration=3500"], {}, "time limit"),
        (["--level", "quick"], {"BURN_IN_SECONDS": "5"}, "does not go with"),
        ([], {"BURN_IN_SECONDS": "1h"}, "not a number"),
        (["-o", "mine.h5"], {}, "REPORT"),
        (["--duration", "5"], {}, "add --level burn-in"),
        (["--baseline", "absent.h5"], {}, "absent.h5"),
    ],
)
def test_acceptance_refuses_what_it_cannot_honour(slurm, options, settings, cause):
    code, _, log, folder = accept(slurm, *options, **settings)
    assert code == 2 and cause in log and "checking" not in log
    assert not folder.exists()


def test_acceptance_keeps_its_lists_and_rows_when_it_is_stopped(three_nodes):
    slurm = three_nodes
    job = slurm.submit(["--nodes=2"], "acceptance.sbatch", ["--device=cpu"], BURN_IN_SECONDS="600")
    folder = slurm.folder / f"scalebench-{job}"
    slurm.wait_until((folder / "results.h5").exists, job)
    slurm("scancel", job)  # with the signals of a time limit
    slurm.wait_until(lambda: "Bad nodes: 0" in slurm.log(job), job)
    assert (folder / "unchecked.txt").read_text() == "node1\nnode2\n"
    assert "0 of 2 nodes accepted" in (folder / "report.html").read_text()


# Each runs on node2 in the place of the program, which is "$@".
ONCE_SAVED = '[ "$2" = --version ] || (until [ -e "$REPORT/results.h5" ]; do sleep 0.1; done; {}) &'
TROUBLES = {
    "silent": ("sleep 600", "gave no answer"),
    "cannot-join": ('[ "$2" = --version ] || exit 1', "cannot start MPI"),
    "crashes-at-once": ('[ "$2" = --version ] || kill -KILL $$', "died of signal 9"),
    "crashes": (ONCE_SAVED.format("kill -KILL $$"), "(no sign|signal 9)"),
    "freezes": (ONCE_SAVED.format("kill -STOP $$"), "no sign of life"),
    "unplugged": (ONCE_SAVED.format("ip link set eth0 down"), "no sign of life"),
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_acceptance_loses_only_the_node_in_trouble(three_nodes, trouble):
    slurm = three_nodes
    act, reason = TROUBLES[trouble]
    (slurm.folder / "trouble.sh").write_text(
        f'if [ "$SLURMD_NODENAME" = node2 ]; then\n{act}\nfi\nexec "$@"\n'
    )
    settings = {"SCALEBENCH": f"sh trouble.sh {slurm.program.binary}", "REPORT": trouble}
    options = ["--level", "burn-in", "--duration", 5, "--timeout", 10]
    code, _, log, _ = accept(slurm, *options, nodes=3, ANSWER_SECONDS="10", **settings)
    folder = slurm.folder / trouble
    assert code == 3 and (folder / "good.txt").read_text() == "node1\nnode3\n", log
    assert re.fullmatch(f"node2\tgpus: .*{reason}.*\n", (folder / "bad.txt").read_text()), log
    assert "2 of 3 nodes accepted" in (folder / "report.html").read_text()


def test_the_health_check_drains_a_node_that_freezes_in_its_job(three_nodes):
    slurm = three_nodes
    (slurm.folder / "trouble.sh").write_text(
        '[ "$SLURMD_NODENAME" != node2 ] || ' + ONCE_SAVED.format("kill -STOP $$") + '\nexec "$@"\n'
    )
    settings = {"SCALEBENCH": f"sh trouble.sh {slurm.program.binary}", "REPORT": "."}
    settings |= {"STATE": "state", "FAILURES_TO_DRAIN": "1"}
    options = "--device cpu --level burn-in --timeout 10 -o results.h5 --duration".split()
    job = slurm.submit(["--nodes=3"], "health-check.sh", [*options, 1000], **settings)
    assert "time limit" in slurm.finish(job, "FAILED")
    log = slurm.finish(slurm.submit(["--nodes=3"], "health-check.sh", [*options, 5], **settings))
    assert list(drained(slurm)) == ["node2"], log
