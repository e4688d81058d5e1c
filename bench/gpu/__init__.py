"""The GPU check. `./dev gpu --pack` gathers it, for a machine without this checkout."""
