#include "preload/libc/host_paths.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "fabric/location.h"

namespace verbatim::preload {
namespace {

/// A copy, because programs clear their environment or write a process title over it.
PathBuffer root_copy;
std::atomic<bool> root_was_read;

[[gnu::constructor]] void read_host_root() {
  if (root_was_read) return;
  const char* root = std::getenv(fabric::kHostVariable);
  if (root != nullptr && std::strlen(root) < root_copy.size()) {
    std::copy_n(root, std::strlen(root), root_copy.begin());
  }
  root_was_read = true;
}

/// Removes the first name from `path` and returns it. "//" and "/./" count as "/".
std::string_view take_name(const char*& path) {
  std::string_view name;
  do {
    path += std::strspn(path, "/");
    name = {path, std::strcspn(path, "/")};
    path += name.size();
  } while (name == ".");
  return name;
}

bool belongs_to_infiniband(const char* path) {
  const std::string_view top = take_name(path);
  if (top == "dev") return take_name(path) == "infiniband";
  if (top != "sys" || take_name(path) != "class") return false;
  const std::string_view device_class = take_name(path);
  if (device_class == "misc") return take_name(path) == "rdma_cm";
  return device_class.starts_with("infiniband");
}

}  // namespace

const char* host_root() {
  read_host_root();  // Another library's constructor may ask before ours has run.
  return root_copy[0] == '\0' ? nullptr : root_copy.data();
}

bool is_host_path(const char* path) {
  return path != nullptr && path[0] == '/' && belongs_to_infiniband(path) && host_root() != nullptr;
}

bool locate_host_path(const char* path, PathBuffer& real_path) {
  const std::string_view root = root_copy.data();
  const size_t bytes = std::strlen(path) + 1;
  if (root.size() + bytes > real_path.size()) return false;
  std::copy_n(path, bytes, std::copy(root.begin(), root.end(), real_path.begin()));
  return true;
}

}  // namespace verbatim::preload
