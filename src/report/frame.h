#pragma once

#include <cstdint>
#include <string>

namespace verbatim::report {

/// One call in a stack. What the module's symbols do not tell is empty, or zero.
struct Frame {
  std::string function;
  std::string file;
  uint32_t line;
  std::string module;
  uint64_t offset;
};

inline std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace verbatim::report
