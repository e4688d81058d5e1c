"""Scripts for building and for the manual."""
