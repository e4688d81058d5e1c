#include "backend/cpu/image/lookup_table.hpp"

#include "backend/cpu/image/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/image/lookup_table.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

// Whether four vectors hold the table.
constexpr bool kTableFits = 4 * HWY_MAX_BYTES == sizeof(ByteTable) && !HWY_HAVE_SCALABLE;

// AVX-512 permutes 16-bit lanes, so the table is taken as 128 pairs of entries. Returns the number
// of bytes done.
template <class Tag>
Index look_up_vectors(Tag words, const ByteTable& table, const uint8_t* from, uint8_t* to,
                      Index count) {
  constexpr hn::Repartition<uint8_t, Tag> kBytes;
  constexpr Index kStep = hn::MaxLanes(kBytes);
  const auto load = [&](const uint8_t* at)
                        HWY_ATTR { return hn::BitCast(words, hn::LoadU(kBytes, at)); };
  const hn::Vec<Tag> parts[] = {load(table.data()), load(&table[kStep]), load(&table[2 * kStep]),
                                load(&table[3 * kStep])};
  const auto has_bit = [&](hn::Vec<Tag> v, uint16_t bit)
                           HWY_ATTR { return hn::TestBit(v, hn::Set(words, bit)); };
  const auto pair_of = [&](hn::Vec<Tag> index) HWY_ATTR {
    const auto lane =
        hn::IndicesFromVec(words, hn::And(hn::ShiftRight<1>(index), hn::Set(words, kStep - 1)));
    return hn::IfThenElse(has_bit(index, 2 * kStep),
                          hn::TwoTablesLookupLanes(words, parts[2], parts[3], lane),
                          hn::TwoTablesLookupLanes(words, parts[0], parts[1], lane));
  };
  Index i = 0;
  for (; i + kStep <= count; i += kStep) {
    const auto even = load(from + i);
    const auto odd = hn::ShiftRight<8>(even);
    const auto low = pair_of(even);
    const auto high = pair_of(odd);
    const auto both = hn::OddEven(
        hn::BitCast(kBytes, hn::IfThenElse(has_bit(odd, 1), high, hn::ShiftLeft<8>(high))),
        hn::BitCast(kBytes, hn::IfThenElse(has_bit(even, 1), hn::ShiftRight<8>(low), low)));
    hn::StoreU(both, kBytes, to + i);
  }
  return i;
}

void look_up_rows(const ByteTable& table, const View& source, const View& out) {
  for_each_row(out.box, [&](Index z, Index y) HWY_ATTR {
    prefetch_below(source, {z, y, out.box[kX].begin}, out.width());
    prefetch_below(out, {z, y, out.box[kX].begin}, out.width());
    const uint8_t* const from = source.row<uint8_t>(z, y);
    uint8_t* const to = out.row<uint8_t>(z, y);
    const Index done =
        kTableFits ? look_up_vectors(hn::ScalableTag<uint16_t>(), table, from, to, out.width()) : 0;
    std::transform(from + done, from + out.width(), to + done,
                   [&](uint8_t value) { return table[value]; });
  });
}

bool table_fits() { return kTableFits; }

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(look_up_rows);
HWY_EXPORT(table_fits);

void look_up_bytes(const ByteTable& table, const View& source, const View& out) {
  HWY_DYNAMIC_DISPATCH(look_up_rows)(table, source, out);
}

bool has_vector_lookup() { return HWY_DYNAMIC_DISPATCH(table_fits)(); }

}  // namespace tilewise::cpu
#endif
