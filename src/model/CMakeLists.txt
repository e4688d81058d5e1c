find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
tilewise_layer(model USES graph LINKS ONNX::onnx_proto protobuf::libprotobuf)

find_path(onnxruntime_INCLUDE onnxruntime_c_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
target_include_directories(tilewise_model SYSTEM PRIVATE ${onnxruntime_INCLUDE})
tilewise_load_later(model onnxruntime)
