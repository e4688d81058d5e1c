# The compiler for libFuzzer. The libraries come from the top-level environment.
name: tilewise-fuzz
channels:
  - conda-forge
dependencies:
  - clangxx>=21
  - compiler-rt>=21
  - llvm-tools>=21
