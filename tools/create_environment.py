"""Creates a conda environment with py-rattler, on machines that have no conda solver.

Usage: create_environment.py ENVIRONMENT_FILE PREFIX
"""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


def read_specs(listed: str) -> list[str]:
    """Returns the items of a list, with `name>=1=build` respelt as `name>=1 build`."""
    specs = re.findall(r"^\s*-\s*(\S+)", listed, flags=re.MULTILINE)
    return [re.sub(r"^([\w.-]+)([<>].*\d)=(.+)$", r"\1 \2 \3", spec) for spec in specs]


async def create(file: Path, prefix: Path) -> None:
    conda, _, pip = file.read_text().partition("dependencies:")[2].partition("- pip:")
    records = await solve(
        ["conda-forge"], read_specs(conda), virtual_packages=VirtualPackage.detect()
    )
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())
    if pip:
        command = [str(prefix / "bin" / "python"), "-I", "-m", "pip", "install", "--quiet"]
        subprocess.check_call([*command, *read_specs(pip)])


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
