#pragma once

#include <filesystem>
#include <map>

#include "model/model_file.hpp"
#include "platform/file.hpp"

namespace onnx {
class TensorProto;
}

namespace tilewise {

class WeightFile;

/// Makes the constants of one model. The values of large ones are read when they are first used,
/// which fails if their file was written to meanwhile. It may be renamed, replaced or removed.
class TensorReader {
 public:
  /// Make it before the file is parsed, so that no change is missed.
  explicit TensorReader(const File& model);

  /// The tensor must come from `parse_model`. Its data may lie in another file, in the model's
  /// folder or below it.
  Constant read(const onnx::TensorProto& tensor);

 private:
  template <class T, class List, class Convert>
  Constant read_as(const onnx::TensorProto& tensor, const List& list, int list_field,
                   const Convert& convert);
  std::shared_ptr<const WeightFile> external(const onnx::TensorProto& tensor);

  std::string name_;
  std::shared_ptr<const WeightFile> model_;
  std::map<std::filesystem::path, std::shared_ptr<const WeightFile>> others_;
};

/// The file that a tensor's data is in, if any. Fails unless that is in the model's folder.
std::filesystem::path external_file(const onnx::TensorProto& tensor,
                                    const std::filesystem::path& model);
/// Returns an entry of a tensor's `external_data`, or 0.
Index external_number(const onnx::TensorProto& tensor, std::string_view key);

[[noreturn]] void fail_as_changed(std::string_view model);

/// Counts a tensor's elements by its shape. A damaged file may make that vast, or NaN.
double values_in(const onnx::TensorProto& tensor);

}  // namespace tilewise
