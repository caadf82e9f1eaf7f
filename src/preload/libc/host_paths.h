#pragma once

#include <array>
#include <cerrno>
#include <climits>
#include <type_traits>

/// The program's view of InfiniBand's files in /sys and /dev, which lie in its host's folder.
/// All of this is async-signal-safe and allocates nothing.
namespace verbatim::preload {

using PathBuffer = std::array<char, PATH_MAX>;

/// The host's folder as it was named when the program started. Null outside `verbatim run`.
const char* host_root();

/// Whether `path`, which may be null, names one of the files in the host's folder.
bool is_host_path(const char* path);

/// Writes where such a file really is. Returns false if that does not fit.
bool locate_host_path(const char* path, PathBuffer& real_path);

/// Not inlined, so that calls with other paths keep a small stack frame.
template <class Call>
[[gnu::noinline]] auto call_with_host_path(const char* path, Call call) -> decltype(call(path)) {
  PathBuffer real_path;
  if (locate_host_path(path, real_path)) return call(real_path.data());
  errno = ENAMETOOLONG;
  if constexpr (std::is_pointer_v<decltype(call(path))>) {
    return nullptr;
  } else {
    return -1;
  }
}

/// Calls a libc function with the real location of `path`.
template <class Call>
auto redirect(const char* path, Call call) {
  return is_host_path(path) ? call_with_host_path(path, call) : call(path);
}

}  // namespace verbatim::preload
