#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "os/function_ref.h"
#include "os/mapping.h"

namespace verbatim::os {

inline constexpr uint64_t kHugePageBytes = 2 << 20;

/// Names a file, as stat() does. Anonymous memory has the empty one.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;

  static FileId of(int fd);
  static FileId at(const char* path);
  auto operator<=>(const FileId&) const = default;
};

/// One of a process's virtual memory areas.
struct Area {
  Range range;
  int protection = 0;
  bool shared = false;
  uint64_t offset = 0;
  FileId file;
  std::string_view name;  ///< Valid only inside a visitor.
  /// Before Linux 6.11, only the usual names of huge pages tell of them.
  uint64_t page_bytes = kPageBytes;
};

/// Reads a /proc/PID/maps descriptor. It neither allocates nor locks, so it may run while other
/// threads are frozen, or inside the program's allocator.
class MemoryMap {
 public:
  /// Returns whether to go on.
  using Visitor = FunctionRef<bool(const Area&)>;

  explicit MemoryMap(int fd) : fd_(fd) {}

  /// Visits the areas that overlap `range`, in order.
  void for_each(Range range, Visitor visit) const { query_each(range, 0, visit); }
  /// Visits at least every area that maps a file.
  void for_each_of_a_file(Visitor visit) const;
  /// The same from the file's text, in linear time. Linux before 6.11 offers nothing else.
  void for_each_listed(Range range, Visitor visit) const;

  std::optional<Area> first_in(Range range) const;
  /// Whether every byte of `range` is mapped with at least `protection`.
  bool allows(Range range, int protection) const;

  /// Whether areas that each satisfy `suits` cover all of `range`.
  bool covers(Range range, Visitor suits) const;

 private:
  void query_each(Range range, uint64_t filter, Visitor visit) const;

  int fd_;
};

inline constexpr Range kAllAddresses{0, ~uint64_t{0}};

std::optional<Area> parse_maps_line(std::string_view line);

}  // namespace verbatim::os
