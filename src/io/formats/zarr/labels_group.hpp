#pragma once

#include "io/formats/zarr/node.hpp"

// The group `labels` of an OME-Zarr image, which holds its label images and lists them.

namespace tilewise::zarr {

/// The group that a label image is being written into. Its metadata changes only in `add`.
class LabelsGroup {
 public:
  /// Creates the folder if there is none. Fails if something else has its name, or if its list is
  /// damaged. `parent` must outlive it.
  explicit LabelsGroup(const Node& parent);
  LabelsGroup(const LabelsGroup&) = delete;
  /// Removes the folder if it is empty, and was not there before.
  ~LabelsGroup();

  /// Calls `commit`, which puts the label image in place, and then lists it. The new list is on the
  /// disk before that, and other processes that add to the group wait. Consolidated metadata in
  /// ancestor groups is updated last.
  void add(const std::string& name, const std::function<void()>& commit) const;

 private:
  Json attributes_with(const std::string& name) const;

  const Node& parent_;
  std::filesystem::path folder_;
  bool created_ = false;
};

/// Fails, naming them, if there are label images anywhere in this folder.
void check_holds_no_labels(const std::filesystem::path& folder);

}  // namespace tilewise::zarr
