#pragma once

#include <string>

#include "train/config.hpp"

namespace tilewise {

/// Images with their targets, which are labels, values or masks. They come from a table (a CSV file
/// with a row for each), a folder or arrays. No file stays open.
struct Examples {
  /// Returns only the examples with these indices.
  Examples subset(std::vector<Index> numbers) const;
  /// Calls `act`, and puts an example's location before the message of any error.
  void with_context(Index example, const std::function<void()>& act) const;
  /// Puts a table's columns of values in this order. Returns false, and does nothing, unless these
  /// are their names, in any case or Unicode normalisation form.
  bool order_values_as(std::span<const std::string> names);
  /// Whether any example has a value in this column that is not missing.
  bool has_value_in(Index column) const;
  std::span<const float> values_of(Index example) const {
    return std::span(values).subspan(example * values_each, values_each);
  }

  Index count = 0;
  bool is_uniform = false;  ///< Whether the examples differ only in their pixels.
  std::function<std::string(Index)> location;  ///< Such as "train.csv, row 5".
  std::function<LazyImage(Index)> image;
  std::function<LazyImage(Index)> mask;  ///< Unset if the targets are not masks.

  bool has_labels = false;  ///< The targets are marked as classes, or stored as integers.
  std::vector<std::string> label_names;  ///< A table's labels, until they are encoded.
  std::vector<float> values;
  Index values_each = 0;
  std::vector<std::string> value_names;  ///< The headings of a table's columns of values.
};

/// Lists the examples, and reads their labels or values, but no image or mask. It runs within
/// `resources`. `model_input` is the shape that a model file takes, or is empty, and settles
/// ambiguous axes.
Examples read_examples(const TrainingConfig& config, const DataConfig::Split& split,
                       const std::vector<Index>& model_input, const Resources& resources);

/// Moves a random fraction of the examples to the result.
Examples hold_out(Examples& examples, double share, RandomKey random_key);

// One reader for each kind of source.
Examples read_table(const std::filesystem::path& path, const OpenOptions& options,
                    const std::vector<Index>& model_input);
Examples read_folder(const std::filesystem::path& path, const DataConfig& config,
                     const std::vector<Index>& model_input, const Resources& resources);
Examples read_arrays(const DataConfig::Split& split, const OpenOptions& options,
                     const std::vector<Index>& model_input, const Resources& resources);

/// Encodes the text labels of all the splits as numbers. A missing label becomes NaN, with a
/// warning. Returns the names of the classes, if they have any: `classes`, or else the first
/// split's, sorted. Fails if two of those are nearly the same.
std::vector<std::string> encode_labels(std::span<Examples* const> splits,
                                       std::vector<std::string> classes,
                                       std::vector<std::string>& warnings);

// Forms of UTF-8 text by which names are compared.

/// Returns NFC, in which each accent is joined to its letter.
std::string composed(const std::string& name);
/// Returns NFKC_Casefold, which is the same for all spellings of one name, in either case.
std::string case_folded(const std::string& name);
/// Returns the case-folded form without accents, punctuation and spaces.
std::string base_letters(const std::string& name);

}  // namespace tilewise
