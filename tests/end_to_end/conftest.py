"""Fixtures that run the built program. SCALEBENCH names it; the default is build/scalebench."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Lets Open MPI 4 and 5 run as root, with more ranks than cores, with no ssh and with no banner.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_ess_singleton_isolated": "1",
    "OMPI_MCA_orte_execute_quiet": "1",
}


class Program:
    """Runs scalebench in one test's own folder: alone, or under mpirun if `ranks` is given."""

    def __init__(self, binary, folder):
        self.binary = binary
        self.folder = folder
        self.environment = os.environ | MPI_SETTINGS | {"XDG_CACHE_HOME": str(folder / ".cache")}
        self.wrapper = []
        self.started = []

    def script_time(self, **settings):
        """From now on the program runs under scripted_time.cpp, which explains the settings."""
        library = self.binary.with_name("libscripted_time.so")
        assert library.is_file(), f"{library} is missing: build the target scripted_time"
        # AddressSanitizer would otherwise insist on being loaded first.
        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        settings |= {"LD_PRELOAD": library, "ASAN_OPTIONS": sanitizer}
        self.wrapper = ["env", *(f"{name}={value}" for name, value in settings.items())]

    def command(self, *arguments, ranks=None):
        launcher = ["mpirun", "-np", ranks] if ranks else []
        return [str(word) for word in (*launcher, *self.wrapper, self.binary, *arguments)]

    def spawn(self, command, env=None, **options):
        """Starts any command, with text pipes. It is ended, if need be, when the test is over."""
        defaults = {
            "cwd": self.folder,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        words = [str(word) for word in command]
        process = subprocess.Popen(words, env=self.environment | (env or {}), **defaults | options)
        self.started.append(process)
        return process

    def run(self, command, code=0, timeout=300, **options):
        """Runs any command to its end and asserts its exit code, unless `code` is None."""
        process = self.spawn(command, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def start(self, *arguments, ranks=None, **options):
        return self.spawn(self.command(*arguments, ranks=ranks), **options)

    def __call__(self, *arguments, ranks=None, **options):
        return self.run(self.command(*arguments, ranks=ranks), **options)

    def stop(self):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # mpirun then ends its ranks
                try:
                    process.wait(timeout=5)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="session", autouse=True)
def own_mpi_folder(tmp_path_factory):
    """Open MPI names its files by host and process id, which repeat in parallel namespaces."""
    folder = str(tmp_path_factory.mktemp("mpi"))
    os.environ.update(OMPI_MCA_orte_tmpdir_base=folder, PRTE_MCA_prte_tmpdir_base=folder)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def binary():
    path = Path(os.environ.get("SCALEBENCH", ROOT / "build" / "scalebench")).resolve()
    assert path.is_file(), f"{path} is missing: build it, or name the program in SCALEBENCH"
    return path


@pytest.fixture
def scalebench(binary, tmp_path):
    program = Program(binary, tmp_path)
    yield program
    program.stop()


@pytest.fixture(scope="module")
def module_scalebench(binary, tmp_path_factory):
    """For a run whose results several tests of one file read."""
    program = Program(binary, tmp_path_factory.mktemp("module"))
    yield program
    program.stop()


@pytest.fixture(scope="session")
def private():
    """The start of a command that runs in namespaces of its own, which end when it does."""
    command = "unshare --net --uts --mount --pid --fork --mount-proc --kill-child".split()
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")
    return command


@pytest.fixture(scope="session")
def four_hosts(private):
    """The start of an mpirun over four hosts."""
    return [*private, "bash", ROOT / "tests" / "end_to_end" / "four_hosts.sh", "10gbit " * 4]
