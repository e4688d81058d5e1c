# What it takes to build the Python package and its wheel, beside the top-level environment.
name: tilewise-python
channels:
  - conda-forge
dependencies:
  - python=3.13
  - nanobind>=2.9,<3
  - scikit-build-core>=0.11
  - python-build>=1.2
  - wheel>=0.43
  - patchelf>=0.17
