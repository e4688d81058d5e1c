"""Gives the Python package private copies of the shared libraries that it needs.

A process loads one library of each name, whichever comes first. Under names of their own, ours
cannot be confused with other versions that other packages bring.
"""

import argparse
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

PREFIX = "tilewise-"
FOLDER = "libraries"
# No file lists these as needed.
LOADED_LATER = ("libhdf5.so", "libopenslide.so", "libonnxruntime.so", "libproj.so", "libzip.so")


def patchelf(*arguments: str | Path) -> str:
    beside = Path(sys.executable).with_name("patchelf")
    program = beside if beside.exists() else "patchelf"
    return subprocess.check_output([program, *arguments], text=True)


def weaken_unique_symbols(file: Path) -> None:
    """GCC makes some statics unique in a process, which joins ours to another version's."""
    dynamic_symbols, weak, unique = 11, 2, 10
    elf = bytearray(file.read_bytes())
    sections, size, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    for header in range(sections, sections + count * size, size):
        kind, start, length, step = struct.unpack_from("<4xI16xQQ16xQ", elf, header)
        for info in range(start + 4, start + length, step) if kind == dynamic_symbols else ():
            if elf[info] >> 4 == unique:
                elf[info] = weak << 4 | elf[info] & 0xF
    file.write_bytes(elf)


def copy_library(name: str, source: Path, target: Path, only: str | None) -> bool:
    """Returns whether the library is one of those to copy."""
    original, copy = source / name, target / (PREFIX + name)
    if not original.exists() or (only and not re.match(only, name)):
        return False
    if not copy.exists():
        shutil.copyfile(original, copy)
        patchelf("--set-soname", copy.name, copy)
        bundle(copy, source, target, only)
    return True


def bundle(file: Path, source: Path, target: Path, only: str | None) -> None:
    """Makes `file` use copies in `target` of the libraries in `source`, and so on for those."""
    weaken_unique_symbols(file)
    for name in patchelf("--print-needed", file).split():
        if copy_library(name, source, target, only):
            patchelf("--replace-needed", name, PREFIX + name, file)
    own = "$ORIGIN" if file.parent == target else f"$ORIGIN/{FOLDER}"
    patchelf("--set-rpath", f"{own}:{source}" if only else own, file)


def bundle_into(package: Path, files: list[Path], source: Path, only: str | None) -> None:
    (package / FOLDER).mkdir(exist_ok=True)
    for file in files:
        bundle(file, source, package / FOLDER, only)
    for link in LOADED_LATER:
        name = patchelf("--print-soname", source / link).strip()
        if copy_library(name, source, package / FOLDER, only) and link == "libproj.so":
            shutil.copyfile(source.parent / "share/proj/proj.db", package / FOLDER / "proj.db")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the native module")
    parser.add_argument("source", type=Path, help="the folder of the libraries")
    parser.add_argument("--only", help="a pattern for those to copy; the rest stay where they are")
    given = parser.parse_args()
    bundle_into(given.file.parent, [given.file], given.source, given.only)


if __name__ == "__main__":
    main()
