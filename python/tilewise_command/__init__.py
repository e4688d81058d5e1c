"""The `tilewise` command.

It is apart from the package so that it loads neither that nor NumPy: they would count against the
command's memory budget.
"""

import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Becomes the native program."""
    packages = os.path.dirname(os.path.dirname(__file__))
    os.execv(os.path.join(packages, "tilewise", "tilewise"), ["tilewise", *sys.argv[1:]])
