#pragma once

#include "serve/models/request_queue.hpp"

// Tensors as rows along their first axis.

namespace tilewise::serve {

/// The requests' inputs, concatenated. They must have one batch key, and outlive it.
class JoinedInputs {
 public:
  JoinedInputs(std::span<const QueuedRequest> queued_requests, MemoryPool& pool);

  std::span<const TensorView> views() const { return views_; }

 private:
  Lease lease_;
  std::vector<std::string> bytes_;
  std::vector<TensorView> views_;
};

Index rows_in(std::span<const QueuedRequest> queued_requests);
/// Removes the first rows of a tensor, and returns them.
TensorView take_rows(TensorView& tensor, Index rows);

/// The largest values of each row, or of the whole, as "value:index" or "value:index:label".
AnyTensor classes_of(const TensorView& scores, Index count, bool by_rows,
                     std::span<const std::string> labels, Lease& lease);

}  // namespace tilewise::serve
