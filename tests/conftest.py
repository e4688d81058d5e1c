import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("program")
from program import Program  # noqa: E402

# Tests run side by side, and PyTorch's threads would spin while they wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"
# The launcher would share a table at a fixed address, which TSan does not leave free.
os.environ.update(PMIX_MCA_gds="hash")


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


@pytest.fixture(autouse=True)
def timings(tmp_path_factory, monkeypatch):
    """Each test begins with no timings, whatever this user has measured."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TILEWISE_CACHE", str(folder))
    monkeypatch.setenv("TILEWISE_CALIBRATE", "0")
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
