#include "cli/run.h"

#include <unistd.h>

#include <filesystem>

#include "cli/launch.h"
#include "cli/supervise.h"
#include "fabric/connection.h"
#include "memory/route_choice.h"

namespace verbatim::cli {
namespace {

namespace fs = std::filesystem;

std::string find_library() {
  std::string path = fs::canonical("/proc/self/exe").parent_path().parent_path() / VERBATIM_LIBRARY;
  if (!fs::exists(path)) fail(ENOENT, path + " is missing");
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

void join(const fabric::Location& location, const RunOptions& options) {
  const os::Fd self(checked(os::sys(SYS_pidfd_open, getpid(), 0), "open a pidfd"));
  fabric::Connection(connect_or_start(location))
      .ask(fabric::Join{fabric::to_name(options.host), options.link, options.atomics}, self.get());
}

}  // namespace

int run(const RunOptions& options, char** command) {
  const std::string library = find_library();
  const fabric::Location location = locate_fabric(options.fabric);
  join(location, options);
  preload(library);
  setenv(fabric::kHostVariable, location.root_of(options.host).c_str(), 1);
  setenv(memory::kRouteVariable, options.memory.c_str(), 1);
  return become(command);
}

}  // namespace verbatim::cli
