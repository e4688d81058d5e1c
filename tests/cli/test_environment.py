"""What the program takes from the folder and the shell that it is started in."""

import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from program import Program
from rpaths import assert_no_relative_rpath

STEP = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"}
COPY = "transform in.npy out.npy"


def test_no_library_is_loaded_from_the_current_folder():
    build = Path(Program.path).parent.parent
    assert_no_relative_rpath(Program.path, *build.glob("*.so"), *build.glob("python/**/*.so*"))


@pytest.fixture
def task():
    """Starts a stand-in for a step's task, on a terminal or a pipe, and gives its variables."""
    terminal, tasks = pty.openpty(), []

    def start(has_terminal):
        source = terminal[1] if has_terminal else subprocess.PIPE
        tasks.append(subprocess.Popen(["cat"], stdin=source))
        return STEP | {"SLURM_TASK_PID": str(tasks[-1].pid)}

    np.save("in.npy", np.ones((4, 4), np.uint8))
    yield start
    for each in tasks:
        with each:
            each.kill()
    for end in terminal:
        os.close(end)


@pytest.mark.parametrize("more", [{}, {"PMI_SIZE": "8"}])
def test_a_command_in_a_shell_from_srun_is_one_process(tilewise, task, more):
    done = tilewise.run(COPY, env=task(has_terminal=True) | more | {"LD_DEBUG": "files"})
    assert done.returncode == 0
    assert "libmpi" not in done.stderr
    assert np.load("out.npy").all()


def test_ranks_that_are_launched_from_such_a_shell_start_mpi(tilewise, task):
    """One is under a script that srun has started, and the other is srun's task itself."""
    alone = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self", "LSAN_OPTIONS": "detect_leaks=0"}
    done = tilewise.run(COPY, env=task(has_terminal=False) | alone)
    assert "8 ranks were started" in done.stderr
    tilewise.launcher = ("sh", "-c", 'SLURM_TASK_PID=$$ exec "$0" "$@"')
    assert "8 ranks were started" in tilewise.run(COPY, env=STEP | alone).stderr
