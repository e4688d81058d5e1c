#include "cost/work.hpp"

#include "platform/machine.hpp"

namespace tilewise {
namespace {

constexpr std::string_view kKey = "rates";

struct Row {
  std::string_view name;
  Stage stage;
  double nanoseconds;
  std::optional<WorkKind> follows;
};

// In the order of WorkKind.
constexpr std::array<Row, kWorkKindCount> kRows = {{
    {"read", Stage::decode, 0.3},
    {"inflate", Stage::decode, 2.5},
    {"unzstd", Stage::decode, 1.5},
    {"decode-jpeg", Stage::decode, 1.5},
    {"decode-jpeg2000", Stage::decode, 45, WorkKind::decode_jpeg},
    {"decode-png", Stage::decode, 6},
    {"copy", Stage::transform, 0.15, WorkKind::main_memory},
    {"warp", Stage::transform, 0.2},
    {"recolour", Stage::transform, 0.8},
    {"blur", Stage::transform, 0.15},
    {"fresh-memory", Stage::layers, 1.2},
    {"main-memory", Stage::layers, 0.08},
    {"write", Stage::encode, 0.5, WorkKind::sync},
    {"sync", Stage::encode, 1},
    {"deflate", Stage::encode, 10},
    {"zstd", Stage::encode, 5},
    {"lzw", Stage::encode, 15, WorkKind::deflate},
    {"encode-jpeg", Stage::encode, 1.5},
    {"encode-png", Stage::encode, 25},
}};

}  // namespace

WorkEstimate WorkEstimate::of(WorkKind kind, double amount, bool shared) {
  WorkEstimate work;
  work.units[static_cast<size_t>(kind)] = shared ? TimeCost{amount, 0} : TimeCost{0, amount};
  return work;
}

WorkEstimate& WorkEstimate::operator+=(const WorkEstimate& more) {
  for (size_t i = 0; i < kWorkKindCount; ++i) units[i] += more.units[i];
  return *this;
}

WorkEstimate WorkEstimate::operator*(double factor) const {
  WorkEstimate scaled = *this;
  for (TimeCost& amount : scaled.units) amount = amount * factor;
  return scaled;
}

Rates::Rates() {
  std::ranges::transform(kRows, seconds_.begin(),
                         [](const Row& row) { return row.nanoseconds * 1e-9; });
}

Rates::Rates(const TimingCache::Table& table) : Rates() {
  calibrated_ = !table.empty();
  for (size_t i = 0; i < kWorkKindCount; ++i) {
    if (const auto found = table.find(kRows[i].name); found != table.end())
      seconds_[i] = found->second;
  }
}

Rates Rates::stored() { return Rates(TimingCache(processor_name()).read(kKey)); }

TimeCost Rates::time_cost(const WorkEstimate& work, Stage stage) const {
  TimeCost total;
  for (size_t i = 0; i < kWorkKindCount; ++i)
    total += work.units[i] * (kRows[i].stage == stage ? seconds_[i] : 0);
  return total;
}

TimeCost Rates::time_cost(const WorkEstimate& work) const {
  TimeCost total;
  for (size_t i = 0; i < kWorkKindCount; ++i) total += work.units[i] * seconds_[i];
  return total;
}

void Rates::scale(WorkKind kind, double factor) {
  for (size_t i = 0; i < kWorkKindCount; ++i) {
    if (i == static_cast<size_t>(kind) || kRows[i].follows == kind) seconds_[i] *= factor;
  }
}

TimingCache::Table Rates::table() const {
  TimingCache::Table named;
  for (size_t i = 0; i < kWorkKindCount; ++i) named.emplace(kRows[i].name, seconds_[i]);
  return named;
}

void Rates::store() const { TimingCache(processor_name()).update(kKey, table()); }

}  // namespace tilewise
