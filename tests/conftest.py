import json
import os
import subprocess
from pathlib import Path

import pytest

# Tests run side by side, and PyTorch's threads would spin while they wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"

ROOT = Path(__file__).resolve().parent.parent
MPIRUN = str(ROOT / ".env" / "build" / "bin" / "mpirun")
UNTOUCHED_MIB = 16  # A limit also counts the unused parts of stacks, heaps and libraries.
LOCAL_RANKS = (
    "--allow-run-as-root --oversubscribe --bind-to none --timeout 200 "
    "--mca pml ob1 --mca btl self,sm --mca osc sm"
)


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Programs that a test starts find the simulator in place of NVIDIA's libraries."""
    if os.environ.get("TILEWISE_TEST_GPU"):
        return
    folder = Path(Program.path).parent.parent / "simulator"
    if not folder.exists():
        pytest.skip("built without CUDA")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setattr(Program, "measures_memory", False)  # Its memory is the host's.


class Program:
    """The command line, run in a test's own folder."""

    path = os.environ.get("TILEWISE", str(ROOT / "build" / "bin" / "tilewise"))
    # Sanitizers hold memory of their own.
    measures_memory = os.environ.get("TILEWISE_PRESET", "release") == "release"

    launcher = ending = ()

    def among(self, ranks):
        """The same under mpirun, on shared memory alone."""
        own = Program()
        own.launcher = (MPIRUN, *LOCAL_RANKS.split(), "-n", str(ranks))
        return own

    def capped(self, mib):
        """The same within a budget, beyond which the system refuses it memory."""
        own = Program()
        own.launcher = ("prlimit", f"--data={(mib + UNTOUCHED_MIB) << 20}", f"--stack={1 << 20}")
        own.ending = ("--memory", f"{mib}M", "--threads", "2")
        return own

    def command(self, *args):
        """Strings are split into words; paths are not."""
        words = [word for a in args for word in (a.split() if isinstance(a, str) else [str(a)])]
        return [*self.launcher, self.path, *words, *self.ending]

    def run(self, *args, env=None, **options):
        environment = os.environ | (env or {})
        return subprocess.run(
            self.command(*args), capture_output=True, text=True, env=environment, **options
        )

    def __call__(self, *args, **options):
        """Runs a command that must succeed within its budget, and returns its JSON."""
        overwrite = ["--overwrite"] if str(args[0]).startswith(("transform", "infer")) else []
        done = self.run(*args, "--json", *overwrite, **options)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        if self.measures_memory and report.keys() >= {"peak_bytes", "memory_bytes"}:
            assert report["peak_bytes"] <= report["memory_bytes"]
        return report

    def fails(self, *args, status=1, **options):
        """Runs a command that must fail with one line and leave no file, and returns the line."""
        before = set(Path().rglob("*"))
        done = self.run(*args, **options)
        assert done.returncode == status, done.stderr
        assert set(Path().rglob("*")) == before
        lines = done.stderr.splitlines()
        # A launcher adds words of its own.
        (line,) = [line for line in lines if line.startswith("tilewise") or not self.launcher]
        assert line.startswith("tilewise: error: ")
        assert "internal" not in line
        return line

    def least_mib(self, *args):
        """The smallest budget that the command says it can work in."""
        line = self.fails(*args, "--memory 1M --overwrite")
        return int(line.split("use --memory ")[1].split("M")[0])


@pytest.fixture(autouse=True)
def timings(tmp_path_factory, monkeypatch):
    """Each test begins with no timings, whatever this user has measured."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TILEWISE_CACHE", str(folder))
    return folder / "timings"


@pytest.fixture
def tilewise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Program()


@pytest.fixture
def serve(tilewise, monkeypatch):
    """Starts servers on the folder "models". Those that still run are stopped after the test."""
    from serving import Server

    monkeypatch.delenv("TILEWISE_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "*")
    Path("models").mkdir()
    servers = []

    def start(*flags, **options):
        servers.append(Server(tilewise, *flags, **options))
        return servers[-1]

    yield start
    try:
        for server in servers:
            if server.process.poll() is None:
                server.stop()
    finally:
        for server in servers:
            server.kill()


@pytest.fixture
def apps(tilewise, capfd, monkeypatch):
    from applications import Applications

    monkeypatch.setenv("PATH", str(Path(Program.path).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TILEWISE_TOKEN", raising=False)
    Path("models").mkdir()
    return Applications(capfd)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("TILEWISE_TEST_DATA")
    if not folder:
        pytest.skip("TILEWISE_TEST_DATA does not name the folder of public test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def calibration(tmp_path_factory):
    """The timings of a machine that is calibrated."""
    folder = tmp_path_factory.mktemp("calibrated")
    Program()("tune --threads 2", env={"TILEWISE_CACHE": str(folder)})
    return folder / "timings"


@pytest.fixture(scope="session")
def simd_targets():
    done = Program().run("info x", env={"TILEWISE_SIMD": "?"})
    return done.stderr.strip().split("choose from ")[1].split(", ")
