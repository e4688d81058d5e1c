"""What pip builds tilewise with: scikit-build-core, on the compiler and libraries that `./dev`
installs. The wheel then takes copies of those libraries, and so needs nothing else.
"""

import os
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build

from tools.bundle_wheel import bundle_wheel

ROOT = Path(__file__).resolve().parent.parent
PREFIX = ROOT / ".env" / "build"

build_sdist = build.build_sdist


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    subprocess.check_call(["bash", ROOT / "dev", "libraries"])
    for flags in ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"):
        os.environ.pop(flags, None)
    os.environ.update(
        PATH=f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}",
        CXX=str(PREFIX / "bin" / "g++"),
        CMAKE_PREFIX_PATH=str(PREFIX),
        CMAKE_GENERATOR="Ninja",
        CMAKE_EXECUTABLE=str(PREFIX / "bin" / "cmake"),
        CMAKE_BUILD_PARALLEL_LEVEL=str(len(os.sched_getaffinity(0))),
    )
    plain = Path(wheel_directory, build.build_wheel(wheel_directory, config_settings))
    return bundle_wheel(plain, PREFIX).name
