# The networks that users bring, both of PyTorch's exporters, and all that the applications need.
name: tilewise-models
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytest>=8
  - pytest-xdist>=3.5
  - numpy>=2
  - onnx>=1.17
  - onnxruntime>=1.22=*cpu*
  - pytorch-cpu>=2.9
  - torchvision>=0.24=cpu*
  - timm>=1
  - monai>=1.5
  - scipy>=1.13
  - transformers>=5
  - pysoundfile>=0.12
  - soxr-python>=0.5
  - pip
  - pip:
      - onnxscript>=0.6
      - segmentation-models-pytorch>=0.5
      - bioimageio.core>=0.11
      - pydantic<2.13  # bioimageio.spec 0.5.12 fails with later ones.
      - tritonclient[http]>=2.60
