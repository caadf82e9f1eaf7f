#include "preload/libc/device_nodes.h"

#include <unistd.h>

#include <string_view>

#include "cm/ucma_file.h"
#include "driver/device_file.h"
#include "mad/issm_file.h"
#include "mad/umad_file.h"
#include "preload/boundary.h"

namespace verbatim::preload {
namespace {

/// Null for a name that is not ours. Throws EAGAIN where the kernel would make the caller wait.
std::shared_ptr<driver::DeviceFile> create_file(std::string_view name) {
  if (name == "rdma_cm") return std::make_shared<cm::UcmaFile>();
  if (name == "umad0") return std::make_shared<mad::UmadFile>();
  if (name == "issm0") return std::make_shared<mad::IssmFile>();
  return nullptr;
}

}  // namespace

std::optional<int> open_device_node(const char* path, int flags) {
  constexpr useconds_t kNap = 10'000;
  const std::string_view whole = path;
  if (!whole.starts_with("/dev/") || (flags & (O_DIRECTORY | O_PATH)) != 0) return std::nullopt;
  for (std::optional<int> fd;;) {
    const int error = error_number([&] {
      if (auto file = create_file(whole.substr(whole.rfind('/') + 1))) {
        fd = driver::device_files::install(std::move(file), flags);
      }
    });
    if (error == 0) return fd;
    if (error != EAGAIN || (flags & O_NONBLOCK) != 0 || usleep(kNap) != 0) return -1;
  }
}

}  // namespace verbatim::preload
