#pragma once

#include "model/model_file.hpp"
#include "platform/file.hpp"

namespace onnx {
class ModelProto;
}

namespace tilewise {

/// Writes what the model's first output needs, with all floating-point values as float32.
/// `output_dimensions` is that output's rank. It holds a copy of the parameters meanwhile.
void write_onnx(const ModelFile& model, int output_dimensions, const File& file);

/// Returns a model of one node, whose inputs are all these constants.
onnx::ModelProto model_of_node(const ModelFile::Node& node,
                               const std::map<std::string, Constant>& inputs, int opset);

/// Cuts a parsed file down to the nodes of a model that `is_part`, with its inputs and outputs.
void extract_part(onnx::ModelProto& proto, const ModelFile& part);

/// ONNX's codes for the types of attribute.
enum class AttributeType { number = 1, integer = 2, integers = 7 };

}  // namespace tilewise
