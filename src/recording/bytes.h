#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "os/likely.h"

/// Numbers and text as a trace file has them. A number takes seven bits a byte, the lowest first.
namespace verbatim::recording {

/// Throws, saying that the trace is damaged and how.
[[noreturn]] void damaged(std::string_view how);

inline void put_number(std::string& out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) out.push_back(static_cast<char>(number | 0x80));
  out.push_back(static_cast<char>(number));
}

inline void put_text(std::string& out, std::string_view text) {
  put_number(out, text.size());
  out += text;
}

class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }

  uint64_t number() {
    if (LIKELY(!rest_.empty() && static_cast<uint8_t>(rest_.front()) < 0x80)) {
      const uint8_t byte = rest_.front();
      rest_.remove_prefix(1);
      return byte;
    }
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    damaged("a number has no end");
  }

  std::string_view text() {
    const uint64_t size = number();
    if (size > rest_.size()) damaged("a name has no end");
    const std::string_view result = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return result;
  }

 private:
  std::string_view rest_;
};

}  // namespace verbatim::recording
