#include <algorithm>

#include "fuzz/fuzz.h"
#include "os/memory_map.h"

namespace verbatim::fuzz {

std::vector<std::string> seeds() {
  const std::string file = "55d0c0a00000-55d0c0a21000 r-xp 00002000 fd:01 1311      /usr/bin/a b\n";
  const std::string anonymous = "7f0000000000-7f0000021000 rw-p 00000000 00:00 0 \n";
  const std::string memfd = "7f1000000000-7f1000001000 rw-s 1000000000000 00:01 7 /memfd:x\n";
  const std::string lengthy = "1000-2000 r--p 00000000 08:02 9 /" + std::string(2000, 'n') + "\n";
  return {file, anonymous, file + anonymous + memfd, lengthy + file + lengthy + memfd};
}

/// Reading the file through its fixed buffer must agree with parsing it line by line.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kLongestLine = 2048;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  os::parse_maps_line(text);

  std::vector<os::Area> expected;
  for (size_t begin = 0; begin < size;) {
    const size_t end = std::min(text.find('\n', begin), size);
    if (end == size && end - begin < kLongestLine) break;
    const auto area = os::parse_maps_line(text.substr(begin, std::min(end - begin, kLongestLine)));
    if (area && area->range.begin == os::kAllAddresses.end) break;
    if (area && !area->range.empty()) expected.push_back(*area);
    begin = end + 1;
  }

  const os::Fd file = os::create_memory_file("maps", 0);
  os::sys(SYS_write, file.get(), data, size);
  size_t seen = 0;
  os::MemoryMap(file.get()).for_each_listed(os::kAllAddresses, [&](const os::Area& area) {
    check(seen < expected.size(), "no area is invented");
    const os::Area& line = expected[seen++];
    check(area.range == line.range && area.file == line.file && area.name == line.name,
          "each area is its line's");
    return true;
  });
  check(seen == expected.size(), "no area is lost");
  return 0;
}

}  // namespace verbatim::fuzz
