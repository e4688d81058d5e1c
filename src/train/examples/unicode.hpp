#pragma once

#include <string>

// Forms of UTF-8 text by which names are compared.

namespace tilewise {

/// Returns NFC, in which each accent is joined to its letter.
std::string composed(const std::string& name);
/// Returns NFKC_Casefold, which is the same for all spellings of one name, in either case.
std::string case_folded(const std::string& name);
/// Returns the case-folded form without accents, punctuation and spaces.
std::string base_letters(const std::string& name);

}  // namespace tilewise
