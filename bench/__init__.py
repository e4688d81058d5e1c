"""Measures tilewise beside its peers. Run it with `./dev bench`."""
