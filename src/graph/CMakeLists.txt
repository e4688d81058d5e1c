find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
tilewise_layer(graph USES backend LINKS ONNX::onnx_proto protobuf::libprotobuf)
