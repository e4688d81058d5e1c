# Independent references for the tests.
name: tilewise-test
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytest>=8
  - pytest-xdist>=3.5
  - numpy>=2
  - scipy>=1.13
  - scikit-image>=0.25
  - pandas>=2.2
  - pillow>=11
  - tifffile>=2025
  - imagecodecs>=2025
  - openjpeg>=2.5
  - openslide>=4
  - openslide-python>=1.4
  - zarr>=3.1
  - h5py>=3.12
  - nibabel>=5.3
  - ome-types>=0.6
  - lxml>=5
  - rasterio>=1.4
  - sqlite>=3.40 # Older ones hold a library that overwrites the one that rasterio needs.
  - shapely>=2
  - onnx>=1.17
  - onnxruntime>=1.22=*cpu*
  - pytorch-cpu>=2.5
  - prometheus_client>=0.20
  - cryptography>=43
  - regex>=2024
  - tokenizers>=0.21
  - pysoundfile>=0.12
  - soxr-python>=0.5
  - pip
  - pip:
      - tritonclient[http,grpc]>=2.60
      - playwright>=1.45
      - SimpleITK>=2.4
