#pragma once

#include <array>
#include <cstdint>

#include "array/view.hpp"

namespace tilewise::cpu {

using ByteTable = std::array<std::uint8_t, 256>;

/// Replaces each byte with its entry in the table. Both views are one channel of uint8 in one box.
void look_up_bytes(const ByteTable& table, const View& source, const View& out);

/// Whether `look_up_bytes` keeps the table in registers on this processor.
bool has_vector_lookup();

}  // namespace tilewise::cpu
