#include "cli/child/preloading.h"

#include "os/error.h"

namespace verbatim::cli {

std::filesystem::path installation_prefix() {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
}

std::string find_library() {
  const std::filesystem::path prefix = installation_prefix();
  const std::string installed = prefix / "lib/verbatim/libverbatim.so";
  const std::string built = prefix / "lib/libverbatim.so";
  std::string path = std::filesystem::exists(built) ? built : installed;
  if (!std::filesystem::exists(path)) fail(ENOENT, path + " is missing");
  if (path.find_first_of(": ") != std::string::npos) {
    fail(EINVAL, path + " cannot be preloaded, because its path has a space or a colon");
  }
  return path;
}

/// Last, so that a sanitizer's runtime or an allocator that the user preloads stays first.
void preload(const std::string& library) {
  const char* before = std::getenv("LD_PRELOAD");
  std::string list = before != nullptr ? before : "";
  if (list.find(library) == std::string::npos) list += (list.empty() ? "" : ":") + library;
  setenv("LD_PRELOAD", list.c_str(), 1);
}

}  // namespace verbatim::cli
