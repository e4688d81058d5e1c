# The linters.
name: tilewise-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  - clang-22
  - python=3.13
  - ruff>=0.12
  - mypy>=1.15
  - numpy>=2
  - pillow>=11
