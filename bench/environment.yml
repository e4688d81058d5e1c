# The peers that the benchmark measures.
name: tilewise-bench
channels:
  - conda-forge
dependencies:
  - python=3.13
  - numpy>=2
  - tifffile>=2025
  - imagecodecs>=2025
  - zarr>=3.1
  - h5py>=3.12
  - libvips>=8.17
  - pyvips>=3
  - onnx>=1.17
  - onnxruntime>=1.22=*cpu*
  - scipy>=1.13
  - openslide-python>=1.4
  - pytorch-cpu>=2.5
  - torchvision>=0.24=cpu*
  - timm>=1
  - lightning>=2.5
  - nibabel>=5.3
  - matplotlib-base>=3.9
  - pip
  - pip:
      - albumentations>=2
      - opencv-python-headless>=4.11
      - segmentation-models-pytorch>=0.5
      - openvino>=2025
      - lightstream>=1.0.7
      - scikit-image>=0.25
      - connected-components-3d>=3.20
      - stardist>=0.9
      - cellpose>=4
      - shapely>=2
      - click
      - fire
