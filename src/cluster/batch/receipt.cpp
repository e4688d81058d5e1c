#include "cluster/batch/receipt.hpp"

#include "core/fail.hpp"
#include "io/json.hpp"
#include "io/output_file.hpp"
#include "io/source.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr int kReceiptVersion = 1;
constexpr Index kLongestReceipt = 16 << 20;

fs::path receipt_for(const fs::path& output) {
  return output.parent_path() / ("." + output.filename().string() + ".tilewise.json");
}

std::string stamp_now(const fs::path& output) { return stamps_of(std::array{output}).front(); }

// Names need not be UTF-8, and JSON must be.
Json as_stored(const Json& value) { return parse_json(to_text(value)); }

}  // namespace

bool Receipt::exists_for(const fs::path& output) {
  std::error_code ignored;
  return fs::exists(receipt_for(output), ignored);
}

Receipt::Receipt(fs::path output, std::vector<std::string> recipe)
    : output_(std::move(output)), path_(receipt_for(output_)), recipe_(std::move(recipe)) {
  if (const std::optional<File> file = File::open_briefly(path_)) {
    before_.resize(std::min(file->size(), kLongestReceipt));
    file->read(0, std::as_writable_bytes(std::span(before_)));
  }
}

Receipt::State Receipt::state() const {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(output_, ignored))) return State::missing;
  const Json stored = Json::accept(before_) ? parse_json(before_) : Json();
  if (member(stored, "version") != kReceiptVersion ||
      member(stored, "recipe") != as_stored(recipe_))
    return State::other;
  if (member(stored, "output").is_null()) return State::cut_off;
  return member(stored, "output") == as_stored(stamp_now(output_)) ? State::finished : State::other;
}

void Receipt::begin() const { write({}); }
void Receipt::finish() const { write(stamp_now(output_)); }

void Receipt::undo() const {
  std::error_code ignored;
  if (before_.empty()) {
    fs::remove(path_, ignored);
  } else {
    write_text_file(path_, before_, true);
  }
}

void Receipt::write(const std::optional<std::string>& stamp) const {
  const Json receipt = {
      {"version", kReceiptVersion}, {"recipe", recipe_}, {"output", stamp ? Json(*stamp) : Json()}};
  write_text_file(path_, to_text(receipt, 1) + '\n', true);
}

}  // namespace tilewise
