#pragma once

#include <memory>
#include <span>
#include <string>

#include "memory/budget.hpp"

struct ZSTD_CDict_s;
struct ZSTD_DDict_s;

namespace tilewise {

/// Compresses blocks with zstd and a shared dictionary, so that each can be decoded alone.
/// Thread-safe.
class ZstdDictionary {
 public:
  static constexpr Index kSampleBytes = 2 * kMiB;  ///< More samples than this do not help.
  static constexpr Index kTrainingBytes = 16 * kMiB;
  static constexpr Index kCallBytes = kMiB;  ///< The working memory of one call.

  /// Trains a dictionary for blocks like these. It is empty if they are too few.
  static std::string train(std::span<const std::string> blocks);

  explicit ZstdDictionary(std::string_view content);

  std::string compress(std::span<const std::byte> block) const;
  void decompress(std::string_view compressed, std::span<std::byte> block) const;

 private:
  std::shared_ptr<const ZSTD_CDict_s> compressing_;
  std::shared_ptr<const ZSTD_DDict_s> decompressing_;
};

}  // namespace tilewise
