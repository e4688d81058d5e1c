"""Creates a conda environment with py-rattler, on machines that have no conda solver.

Usage: create_environment.py ENVIRONMENT_FILE PREFIX
"""

import asyncio
import re
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


def read_specs(file: Path) -> list[str]:
    """Returns the dependencies, with `name>=1=build` respelt as `name>=1 build`."""
    listed = file.read_text().partition("dependencies:")[2]
    specs = re.findall(r"^\s*-\s*(\S+)", listed, flags=re.MULTILINE)
    return [re.sub(r"^([\w.-]+)([<>].*\d)=(.+)$", r"\1 \2 \3", spec) for spec in specs]


async def create(file: Path, prefix: Path) -> None:
    records = await solve(
        ["conda-forge"], read_specs(file), virtual_packages=VirtualPackage.detect()
    )
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
