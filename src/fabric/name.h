#pragma once

#include <array>
#include <string_view>

namespace verbatim::fabric {

/// Text that can lie in shared memory or in a message. It always ends in a zero.
template <size_t kLength>
using Text = std::array<char, kLength + 1>;

template <size_t kLength>
Text<kLength> to_text(std::string_view text) {
  Text<kLength> result{};
  text.copy(result.data(), kLength);
  return result;
}

/// Room for a node's description.
inline constexpr size_t kMaxNameLength = 64;
using Name = Text<kMaxNameLength>;

inline Name to_name(std::string_view text) { return to_text<kMaxNameLength>(text); }

}  // namespace verbatim::fabric
