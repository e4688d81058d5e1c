"""Gathers the GPU check in BUILD/gpu, for a machine with only NVIDIA's libraries and Python.

Run it in the build environment: pack_gpu_check.py BUILD
"""

import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_MIB = 56
PROGRAMS = ("gpu_speed", "gpu_check", "tilewise")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def own_libraries(programs: list[Path]) -> set[Path]:
    """Those that come from the build environment."""
    prefix = Path(os.environ["CONDA_PREFIX"]).resolve()
    found = map(Path, re.findall(r"=> (/.*) \(0x", output_of("ldd", *programs)))
    return {path for path in found if path.resolve().is_relative_to(prefix)}


def look_in_lib(program: Path) -> None:
    with tempfile.NamedTemporaryFile("w") as script:
        script.write('file(RPATH_SET FILE "${program}" NEW_RPATH "$ORIGIN/lib")')
        script.flush()
        output_of("cmake", f"-Dprogram={program}", "-P", script.name)


def mib_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*")) / 2**20


def copy_scripts(folder: Path) -> None:
    (folder / "bench" / "gpu").mkdir(parents=True)
    for pattern in ("bench/__init__.py", "bench/unet_model.py", "bench/gpu/*.py"):
        for script in ROOT.glob(pattern):
            shutil.copy(script, folder / script.relative_to(ROOT))
    (folder / "gpu.py").write_text("from bench.gpu.check import main\n\nraise SystemExit(main())\n")


def main(build: Path) -> None:
    folder = build / "gpu"
    libraries = folder / "lib"
    shutil.rmtree(folder, ignore_errors=True)
    libraries.mkdir(parents=True)
    copy_scripts(folder)
    strip = output_of("g++", "-print-prog-name=strip").strip()
    programs = [build / "bin" / name for name in PROGRAMS]
    for library in [*own_libraries(programs), *build.glob("bin/libgpu_activity.so")]:
        output_of(strip, "-o", libraries / library.name, library)
    for program in programs:
        output_of(strip, "-o", folder / program.name, program)
        look_in_lib(folder / program.name)
    # The check unpacks these. tilewise stays as it is, to be run by hand.
    for name in PROGRAMS[:-1]:
        (folder / f"{name}.xz").write_bytes(lzma.compress((folder / name).read_bytes(), preset=0))
        (folder / name).unlink()
    if (mib := mib_in(folder)) > MOST_MIB:
        sys.exit(f"{folder} has {mib:.1f} MiB, and may have {MOST_MIB}")
    print(f"Packed {folder}: {mib:.1f} MiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
