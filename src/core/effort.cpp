#include "core/effort.hpp"

#include "core/machine.hpp"

namespace tilewise {
namespace {

constexpr std::string_view kKey = "rates";

struct Row {
  std::string_view name;
  Stage stage;
  double nanoseconds;
  std::optional<Rate> follows;
};

// In the order of Rate.
constexpr std::array<Row, kRateCount> kRows = {{
    {"read", Stage::decode, 0.3},
    {"inflate", Stage::decode, 2.5},
    {"unzstd", Stage::decode, 1.5},
    {"decode-jpeg", Stage::decode, 1.5},
    {"decode-jpeg2000", Stage::decode, 45, Rate::decode_jpeg},
    {"decode-png", Stage::decode, 6},
    {"copy", Stage::transform, 0.15, Rate::main_memory},
    {"warp", Stage::transform, 0.2},
    {"recolour", Stage::transform, 0.8},
    {"blur", Stage::transform, 0.15},
    {"fresh-memory", Stage::layers, 0.6},
    {"main-memory", Stage::layers, 0.08},
    {"write", Stage::encode, 0.5, Rate::sync},
    {"sync", Stage::encode, 1.5},
    {"deflate", Stage::encode, 10},
    {"zstd", Stage::encode, 5},
    {"lzw", Stage::encode, 15, Rate::deflate},
    {"encode-jpeg", Stage::encode, 1.5},
    {"encode-png", Stage::encode, 25},
}};

}  // namespace

Effort Effort::of(Rate rate, double amount, bool shared) {
  Effort effort;
  effort.units[static_cast<size_t>(rate)] = shared ? Toll{amount, 0} : Toll{0, amount};
  return effort;
}

Effort& Effort::operator+=(const Effort& more) {
  for (size_t i = 0; i < kRateCount; ++i) units[i] += more.units[i];
  return *this;
}

Effort Effort::operator*(double factor) const {
  Effort scaled = *this;
  for (Toll& amount : scaled.units) amount = amount * factor;
  return scaled;
}

Rates::Rates() {
  std::ranges::transform(kRows, seconds_.begin(),
                         [](const Row& row) { return row.nanoseconds * 1e-9; });
}

Rates::Rates(const Timings::Table& table) : Rates() {
  calibrated_ = !table.empty();
  for (size_t i = 0; i < kRateCount; ++i) {
    if (const auto found = table.find(kRows[i].name); found != table.end())
      seconds_[i] = found->second;
  }
}

Rates Rates::stored() { return Rates(Timings(processor_name()).read(kKey)); }

Toll Rates::toll(const Effort& effort, Stage stage) const {
  Toll total;
  for (size_t i = 0; i < kRateCount; ++i)
    total += effort.units[i] * (kRows[i].stage == stage ? seconds_[i] : 0);
  return total;
}

Toll Rates::toll(const Effort& effort) const {
  Toll total;
  for (size_t i = 0; i < kRateCount; ++i) total += effort.units[i] * seconds_[i];
  return total;
}

void Rates::scale(Rate rate, double factor) {
  for (size_t i = 0; i < kRateCount; ++i) {
    if (i == static_cast<size_t>(rate) || kRows[i].follows == rate) seconds_[i] *= factor;
  }
}

Timings::Table Rates::table() const {
  Timings::Table named;
  for (size_t i = 0; i < kRateCount; ++i) named.emplace(kRows[i].name, seconds_[i]);
  return named;
}

void Rates::store() const { Timings(processor_name()).update(kKey, table()); }

}  // namespace tilewise
