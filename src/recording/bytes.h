#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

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
  explicit Cursor(std::string_view bytes) : next_(bytes.data()), end_(next_ + bytes.size()) {}

  bool at_end() const { return next_ == end_; }

  uint64_t number() {
    if (LIKELY(!at_end() && static_cast<uint8_t>(*next_) < 0x80)) return take();
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !at_end(); shift += 7) {
      const uint8_t byte = take();
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    damaged("a number has no end");
  }

  std::string_view text() {
    const uint64_t size = number();
    if (size > uint64_t(end_ - next_)) damaged("a name has no end");
    return {std::exchange(next_, next_ + size), size};
  }

 private:
  uint8_t take() { return *next_++; }

  const char* next_;
  const char* end_;
};

}  // namespace verbatim::recording
