# MLServer needs an older Python than the other peers have.
name: tilewise-mlserver
channels:
  - conda-forge
dependencies:
  - python=3.12
  - onnxruntime>=1.22=*cpu*
  - pip
  - pip:
      - mlserver>=1.7
      - httptools>=0.6
      - uvloop<0.22  # Its workers fail on later ones.
