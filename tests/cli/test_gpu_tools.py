"""No CUDA toolkit breaks the build, and the GPU check gives all that it can."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from program import ROOT

BUILD_TOOLS = ROOT / ".env" / "build" / "bin"
CHECK = """case $1 in
  --gtest_list_tests) printf 'Running main()\\nA.\\n  Crashes\\n  Hangs\\n  Works/0  # int\\n' ;;
  *Crashes) kill -SEGV $$ ;;
  *Hangs) exec sleep 60 ;;
esac"""
ROTATION = {"seconds": [11, 9], "copy_seconds": 1, "pinned_copy_seconds": 1}


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("nvcc", "header", "words"),
    [
        ("echo 'error: unsupported GNU version'; exit 1", "#define CUBLAS_VER_MAJOR 12", "GNU"),
        ("kill -SEGV $$", "#define CUBLAS_VER_MAJOR 12", "no host compiler"),
        ("exit 0", "#define CUBLAS_VER_MAJOR 12", "no host compiler"),
        ("exit 0", "", "no cuBLAS"),
    ],
)
def test_a_broken_toolkit_is_left_out(tmp_path, nvcc, header, words):
    script(tmp_path / "cuda/bin/nvcc", nvcc)
    (tmp_path / "cuda/include").mkdir()
    for name in ("cublas_v2.h", "cublas_api.h", "cudnn_graph.h"):
        (tmp_path / "cuda/include" / name).write_text(header)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.28)\nproject(probe NONE)\n"
        f'include("{ROOT}/cmake/Cuda.cmake")\nmessage(STATUS "CUDA is ${{TILEWISE_CUDA}}")\n'
    )
    settings = {
        "NVCC": tmp_path / "cuda/bin/nvcc",
        "CMAKE_MAKE_PROGRAM": BUILD_TOOLS / "ninja",
        "CMAKE_CXX_COMPILER": BUILD_TOOLS / "g++",
    }
    flags = [f"-D{key}={value}" for key, value in settings.items()]
    command = [BUILD_TOOLS / "cmake", "-GNinja", "-B", "build", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "CUDA is OFF" in done.stdout
    warning = " ".join(done.stderr.split())
    assert "--device cuda is left out" in warning
    assert words in warning


def run_check(folder, check):
    """With stand-ins for the programs. The rotation is slow."""
    script(folder / "gpu_check", check)
    script(folder / "gpu_speed", f"echo '{json.dumps(ROTATION)}'")
    runpy.run_path(ROOT / "tools" / "pack_gpu_check.py")["copy_scripts"](folder)
    flags = "8 0 --only tests rotation --timeout 2 --out results"
    status = subprocess.call([sys.executable, folder / "gpu.py", *flags.split()], cwd=folder)
    return status, json.loads(Path(folder, "results/gpu.json").read_text())


def test_the_check_carries_on_after_a_crash_and_a_hang(tmp_path):
    status, results = run_check(tmp_path, CHECK)
    assert (status, results["failed"]) == (1, ["A.Crashes", "A.Hangs"])
    assert results["processes"]["A.Works/0"]["outcome"] == "status 0"
    assert results["timings"]["rotation"]["best"] == 9


def test_a_missed_target_is_no_failure(tmp_path):
    status, results = run_check(tmp_path, "")
    assert (status, [target["met"] for target in results["targets"].values()]) == (0, [False])


def test_results_are_written_as_they_come(tmp_path):
    _, results = run_check(tmp_path, CHECK.replace("exec sleep 60", "sleep 1; kill -KILL $PPID"))
    assert (results["finished"], results["failed"]) == (False, ["A.Crashes"])
    assert "FAIL  A.Crashes: signal 11" in (tmp_path / "results/summary.txt").read_text()
