#include <sstream>

#include "fuzz/fuzz.h"
#include "os/error.h"
#include "report/suppressions.h"

namespace verbatim::fuzz {

std::vector<std::string> seeds() {
  return {"wrong-key\n", "# why\r\n* function:ns::f* # why\r\ncq-overrun library:libx.so\n"};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  std::istringstream file(text);
  report::Suppressions suppressions;
  try {
    suppressions.read(file, "file");
  } catch (const Error& error) {
    check(std::string_view(error.what()).starts_with("file:"), "an error says where it is");
    return 0;
  }
  const report::Frame frame{.function = "ns::fill(int)", .module = "/lib/libx.so.1"};
  check(!suppressions.cover(verbatim::check::Rule::kMissedEvent, {&frame, 1}) ||
            text.find("missed-event") != text.npos || text.find('*') != text.npos,
        "a rule is suppressed only by its name or a star");
  return 0;
}

}  // namespace verbatim::fuzz
