// Every form of open(2).

#include <sys/types.h>

#include "preload/libc/counters.h"
#include "preload/libc/device_nodes.h"
#include "preload/libc/host_paths.h"
#include "preload/libc/wrapper.h"

namespace verbatim::preload {
namespace {

/// All forms meet here. `open_file` is the one that the program called.
template <class Open>
int open_path(const char* path, int flags, Open open_file) {
  refresh_if_counter(path);
  if (!is_host_path(path)) return open_file(path);
  const std::optional<int> device = open_device_node(path, flags);
  return device ? *device : call_with_host_path(path, open_file);
}

}  // namespace

#define VERBATIM_WRAP_OPEN(name, parameters, Signature, arguments) \
  VERBATIM_WRAPPER(int, name, parameters) {                        \
    return open_path(path, flags, [=](const char* path) {          \
      return Next<#name, Signature>::function() arguments;         \
    });                                                            \
  }

// On x86-64 an optional argument travels as a named one does, so the mode is passed on unread.
VERBATIM_WRAP_OPEN(open, (const char* path, int flags, mode_t mode), int(const char*, int, ...),
                   (path, flags, mode))
VERBATIM_WRAP_OPEN(open64, (const char* path, int flags, mode_t mode), int(const char*, int, ...),
                   (path, flags, mode))
VERBATIM_WRAP_OPEN(openat, (int at, const char* path, int flags, mode_t mode),
                   int(int, const char*, int, ...), (at, path, flags, mode))
VERBATIM_WRAP_OPEN(openat64, (int at, const char* path, int flags, mode_t mode),
                   int(int, const char*, int, ...), (at, path, flags, mode))

// What _FORTIFY_SOURCE makes of a call with no mode.
VERBATIM_WRAP_OPEN(__open_2, (const char* path, int flags), int(const char*, int), (path, flags))
VERBATIM_WRAP_OPEN(__open64_2, (const char* path, int flags), int(const char*, int), (path, flags))
VERBATIM_WRAP_OPEN(__openat_2, (int at, const char* path, int flags), int(int, const char*, int),
                   (at, path, flags))
VERBATIM_WRAP_OPEN(__openat64_2, (int at, const char* path, int flags), int(int, const char*, int),
                   (at, path, flags))

}  // namespace verbatim::preload
