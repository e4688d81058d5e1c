#pragma once

#include "model/model_file.hpp"

namespace tilewise {

/// Appends a node to those before it. One of the QOperator form, such as QLinearConv, becomes its
/// float operator between DequantizeLinear and QuantizeLinear nodes, which is the QDQ form.
void append_in_qdq_form(ModelFile::Node node, std::vector<ModelFile::Node>& nodes);

}  // namespace tilewise
