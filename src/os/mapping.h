#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "os/fd.h"
#include "os/function_ref.h"

namespace verbatim::os {

inline constexpr uint64_t kPageBytes = 4096;
inline constexpr size_t kLineBytes = 64;

constexpr uint64_t align_down(uint64_t value, uint64_t unit) { return value & ~(unit - 1); }
constexpr uint64_t align_up(uint64_t value, uint64_t unit) {
  return align_down(value + unit - 1, unit);
}

/// A half-open range of addresses or file offsets.
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool empty() const { return begin >= end; }
  bool contains(uint64_t address) const { return begin <= address && address < end; }
  bool overlaps(Range other) const { return !(*this & other).empty(); }
  Range rounded_out(uint64_t unit = kPageBytes) const {
    return {align_down(begin, unit), align_up(end, unit)};
  }
  Range operator&(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  auto operator<=>(const Range&) const = default;
};

/// Owns a sparse, writable mapping. It takes memory only where it is touched: it stays out of
/// core dumps, forked children and mlockall(MCL_FUTURE), each of which would fill it.
class Mapping {
 public:
  Mapping() = default;
  static Mapping zeros(size_t bytes);
  static Mapping of_file(int fd, Range part);

  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  template <class T = std::byte>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  Mapping(int fd, int flags, Range part);

  void* data_ = nullptr;
  size_t size_ = 0;
};

/// A sparse file in memory that can never shrink, so that no mapping of it raises SIGBUS.
Fd create_memory_file(const char* name, uint64_t bytes);

/// Gives back the memory behind part of such a file. It then reads as zeros.
void discard(int fd, Range part);

/// Visits the parts of a file that are not holes. Returns whether it got to the end.
bool for_each_filled(int fd, Range offsets, FunctionRef<bool(Range)> visit);

}  // namespace verbatim::os
