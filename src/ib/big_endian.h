#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace verbatim {

/// A number or an enumeration as it lies in a packet. It needs no alignment, so structs of these
/// have no padding. `kBytes` may be fewer than the type's, as for a 24-bit QP number.
template <class T, size_t kBytes = sizeof(T)>
class Big {
 public:
  Big() = default;
  constexpr Big(T value) : bytes_{} {
    for (size_t i = 0; i < kBytes; ++i) {
      bytes_[i] = static_cast<uint8_t>(static_cast<uint64_t>(value) >> 8 * (kBytes - 1 - i));
    }
  }

  constexpr T get() const {
    uint64_t value = 0;
    for (const uint8_t byte : bytes_) value = value << 8 | byte;
    return static_cast<T>(value);
  }
  constexpr operator T() const { return get(); }

 private:
  std::array<uint8_t, kBytes> bytes_;
};

}  // namespace verbatim
