"""Where programs and shared libraries look for their libraries."""

import re
import subprocess


def assert_no_relative_rpath(*files):
    """The loader resolves an empty or a relative entry against the current folder."""
    for file in files:
        section = subprocess.check_output(["readelf", "--dynamic", file], text=True)
        assert "Dynamic section" in section, file
        for path in re.findall(r"\(R(?:UN)?PATH\).*?\[(.*)\]", section):
            assert all(entry.startswith(("/", "$ORIGIN")) for entry in path.split(":")), (
                file,
                path,
            )
