#include "os/memory_map.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>
#include <charconv>

namespace verbatim::os {
namespace {

/// The argument of the PROCMAP_QUERY ioctl, which Debian 12's kernel headers predate.
struct AreaQuery {
  static constexpr uint64_t kCoveringOrNext = 0x10;
  static constexpr uint64_t kFileBacked = 0x20;
  static constexpr uint64_t kShared = 0x8;
  static constexpr uint64_t kProtection = PROT_READ | PROT_WRITE | PROT_EXEC;

  uint64_t size = sizeof(AreaQuery);
  uint64_t query_flags = kCoveringOrNext;
  uint64_t address = 0;
  Range range;
  uint64_t flags = 0, page_size = 0, offset = 0, inode = 0;
  uint32_t major = 0, minor = 0, name_size = 0, build_id_size = 0;
  char* name = nullptr;
  char* build_id = nullptr;
};
constexpr unsigned long kQueryArea = _IOWR('f', 17, AreaQuery);

/// Takes a number, and the separator after it, off the front of `text`.
bool take_number(std::string_view& text, int base, uint64_t& number) {
  const auto [next, error] = std::from_chars(text.begin(), text.end(), number, base);
  text.remove_prefix(std::min<size_t>(next - text.begin() + 1, text.size()));
  return error == std::errc{};
}

}  // namespace

FileId FileId::of(int fd) {
  struct stat status {};
  sys(SYS_fstat, fd, &status);
  return {status.st_dev, status.st_ino};
}

FileId FileId::at(const char* path) {
  struct stat status {};
  sys(SYS_stat, path, &status);
  return {status.st_dev, status.st_ino};
}

std::optional<Area> parse_maps_line(std::string_view line) {
  Area area;
  if (!take_number(line, 16, area.range.begin) || !take_number(line, 16, area.range.end) ||
      line.size() < 5) {
    return std::nullopt;
  }
  area.protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
                    (line[2] == 'x' ? PROT_EXEC : 0);
  area.shared = line[3] == 's';
  line.remove_prefix(5);
  uint64_t major = 0;
  uint64_t minor = 0;
  if (!take_number(line, 16, area.offset) || !take_number(line, 16, major) ||
      !take_number(line, 16, minor) || !take_number(line, 10, area.file.inode)) {
    return std::nullopt;
  }
  area.file.device = makedev(major, minor);
  area.name = line.substr(std::min(line.find_first_not_of(' '), line.size()));
  if (area.name.starts_with("/anon_hugepage") || area.name.starts_with("/dev/hugepages/")) {
    area.page_bytes = kHugePageBytes;
  }
  return area;
}

void MemoryMap::for_each_of_a_file(Visitor visit) const {
  query_each(kAllAddresses, AreaQuery::kFileBacked, visit);
}

void MemoryMap::query_each(Range range, uint64_t filter, Visitor visit) const {
  std::array<char, 256> name;
  while (!range.empty()) {
    AreaQuery query;
    query.query_flags |= filter;
    query.address = range.begin;
    query.name = name.data();
    query.name_size = name.size();
    const long result = sys_retry(SYS_ioctl, fd_, kQueryArea, &query);
    if (result == -ENOENT) return;
    if (result < 0) return for_each_listed(range, visit);
    const Area area{query.range,
                    static_cast<int>(query.flags & AreaQuery::kProtection),
                    (query.flags & AreaQuery::kShared) != 0,
                    query.offset,
                    {makedev(query.major, query.minor), query.inode},
                    {name.data(), std::max(query.name_size, 1U) - 1},
                    query.page_size};
    if (!area.range.overlaps(range) || !visit(area)) return;
    range.begin = area.range.end;
  }
}

void MemoryMap::for_each_listed(Range range, Visitor visit) const {
  std::array<char, 2048> buffer;
  size_t kept = 0;
  bool in_long_line = false;
  for (uint64_t position = 0;;) {
    const long got = sys_retry(SYS_pread64, fd_, &buffer[kept], buffer.size() - kept, position);
    if (got <= 0) return;
    position += got;
    std::string_view text(buffer.data(), kept + got);
    for (;;) {
      const size_t length = text.find('\n');
      const bool ended = length != std::string_view::npos;
      if (!ended && text.size() < buffer.size()) break;
      // A line that fills the buffer is visited with its name cut short.
      const auto area = in_long_line ? std::nullopt : parse_maps_line(text.substr(0, length));
      if (area && area->range.begin >= range.end) return;
      if (area && area->range.overlaps(range) && !visit(*area)) return;
      in_long_line = !ended;
      text.remove_prefix(ended ? length + 1 : text.size());
    }
    kept = text.size();
    std::copy(text.begin(), text.end(), buffer.begin());
  }
}

std::optional<Area> MemoryMap::first_in(Range range) const {
  std::optional<Area> first;
  for_each(range, [&](const Area& area) {
    first = area;
    first->name = {};
    return false;
  });
  return first;
}

bool MemoryMap::covers(Range range, Visitor suits) const {
  for_each(range, [&](const Area& area) {
    if (area.range.begin > range.begin || !suits(area)) return false;
    range.begin = area.range.end;
    return !range.empty();
  });
  return range.empty();
}

bool MemoryMap::allows(Range range, int protection) const {
  return covers(range,
                [&](const Area& area) { return (area.protection & protection) == protection; });
}

}  // namespace verbatim::os
