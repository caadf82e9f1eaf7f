// The functions, other than open(2), that look at a path. Calls inside libc reach no wrapper, so
// each entry point needs its own. What a wrapper only passes on is declared as void*.

#include <dirent.h>
#include <glob.h>
#include <sys/stat.h>

#include "preload/libc/counters.h"
#include "preload/libc/host_paths.h"
#include "preload/libc/wrapper.h"

namespace verbatim::preload {

#define VERBATIM_REDIRECT(Result, name, parameters, arguments, ...)                        \
  VERBATIM_WRAPPER(Result, name, parameters) {                                             \
    using Hidden = Next<#name, Result parameters __VA_OPT__(, ) __VA_ARGS__>;              \
    return redirect(path, [=](const char* path) { return Hidden::function() arguments; }); \
  }

#define VERBATIM_REDIRECT_WITH_64(Result, name, parameters, arguments) \
  VERBATIM_REDIRECT(Result, name, parameters, arguments)               \
  VERBATIM_REDIRECT(Result, name##64, parameters, arguments)

#define VERBATIM_REDIRECT_STREAM(name, parameters, arguments)                              \
  VERBATIM_WRAPPER(void*, name, parameters) {                                              \
    refresh_if_counter(path);                                                              \
    using Hidden = Next<#name, void * parameters>;                                         \
    return redirect(path, [=](const char* path) { return Hidden::function() arguments; }); \
  }

// clang-format off
VERBATIM_REDIRECT_STREAM(fopen, (const char* path, const char* mode), (path, mode))
VERBATIM_REDIRECT_STREAM(fopen64, (const char* path, const char* mode), (path, mode))
VERBATIM_REDIRECT_STREAM(freopen, (const char* path, const char* mode, void* stream),
                         (path, mode, stream))
VERBATIM_REDIRECT_STREAM(freopen64, (const char* path, const char* mode, void* stream),
                         (path, mode, stream))

VERBATIM_REDIRECT(int, chdir, (const char* path), (path))
VERBATIM_REDIRECT(void*, opendir, (const char* path), (path))
VERBATIM_REDIRECT_WITH_64(int, scandir, (const char* path, void* out, void* filter, void* order),
                          (path, out, filter, order))
VERBATIM_REDIRECT_WITH_64(int, scandirat,
                          (int at, const char* path, void* out, void* filter, void* order),
                          (at, path, out, filter, order))

VERBATIM_REDIRECT_WITH_64(int, stat, (const char* path, struct stat* out), (path, out))
VERBATIM_REDIRECT_WITH_64(int, lstat, (const char* path, struct stat* out), (path, out))
VERBATIM_REDIRECT_WITH_64(int, fstatat, (int at, const char* path, void* out, int flags),
                          (at, path, out, flags))
VERBATIM_REDIRECT(int, statx, (int at, const char* path, int flags, unsigned mask, void* out),
                  (at, path, flags, mask, out))

// Programs built against glibc 2.32 or older, as conda's are, call these instead.
VERBATIM_REDIRECT_WITH_64(int, __xstat, (int abi, const char* path, void* out), (abi, path, out))
VERBATIM_REDIRECT_WITH_64(int, __lxstat, (int abi, const char* path, void* out), (abi, path, out))
VERBATIM_REDIRECT_WITH_64(int, __fxstatat,
                          (int abi, int at, const char* path, void* out, int flags),
                          (abi, at, path, out, flags))

VERBATIM_REDIRECT(int, access, (const char* path, int mode), (path, mode))
VERBATIM_REDIRECT(int, eaccess, (const char* path, int mode), (path, mode))
VERBATIM_REDIRECT(int, euidaccess, (const char* path, int mode), (path, mode))
VERBATIM_REDIRECT(int, faccessat, (int at, const char* path, int mode, int flags),
                  (at, path, mode, flags))

VERBATIM_REDIRECT(ssize_t, readlink, (const char* path, char* out, size_t size), (path, out, size))
VERBATIM_REDIRECT(ssize_t, readlinkat, (int at, const char* path, char* out, size_t size),
                  (at, path, out, size))
VERBATIM_REDIRECT(ssize_t, __readlink_chk, (const char* path, char* out, size_t size, size_t room),
                  (path, out, size, room))
VERBATIM_REDIRECT(ssize_t, __readlinkat_chk,
                  (int at, const char* path, char* out, size_t size, size_t room),
                  (at, path, out, size, room))

VERBATIM_REDIRECT(char*, realpath, (const char* path, char* out), (path, out), "GLIBC_2.3")
VERBATIM_REDIRECT(char*, __realpath_chk, (const char* path, char* out, size_t room),
                  (path, out, room))
VERBATIM_REDIRECT(char*, canonicalize_file_name, (const char* path), (path))

// `ls -l` asks for these, and complains if the file is not there.
VERBATIM_REDIRECT(ssize_t, getxattr, (const char* path, const char* key, void* out, size_t size),
                  (path, key, out, size))
VERBATIM_REDIRECT(ssize_t, lgetxattr, (const char* path, const char* key, void* out, size_t size),
                  (path, key, out, size))
VERBATIM_REDIRECT(ssize_t, listxattr, (const char* path, char* out, size_t size), (path, out, size))
VERBATIM_REDIRECT(ssize_t, llistxattr, (const char* path, char* out, size_t size),
                  (path, out, size))
// clang-format on

namespace {

using GlobErrorHandler = int(const char*, int);
using Glob = int(const char*, int, GlobErrorHandler*, glob_t*);

/// Makes glob walk through the wrappers, so that its matches read as the pattern does.
int glob_through_wrappers(Glob* hidden, const char* pattern, int flags, GlobErrorHandler* on_error,
                          glob_t* matches) {
  if (is_host_path(pattern) && (flags & GLOB_ALTDIRFUNC) == 0) {
    flags |= GLOB_ALTDIRFUNC;
    matches->gl_opendir = wrapped_opendir;
    matches->gl_readdir = [](void* directory) { return readdir(static_cast<DIR*>(directory)); };
    matches->gl_closedir = [](void* directory) { closedir(static_cast<DIR*>(directory)); };
    matches->gl_stat = wrapped_stat;
    matches->gl_lstat = wrapped_lstat;
  }
  return hidden(pattern, flags, on_error, matches);
}

}  // namespace

VERBATIM_WRAPPER(int, glob,
                 (const char* pattern, int flags, GlobErrorHandler* on_error, glob_t* matches)) {
  return glob_through_wrappers(Next<"glob", Glob, "GLIBC_2.27">::function(), pattern, flags,
                               on_error, matches);
}

VERBATIM_WRAPPER(int, glob64,
                 (const char* pattern, int flags, GlobErrorHandler* on_error, glob_t* matches)) {
  return glob_through_wrappers(Next<"glob64", Glob, "GLIBC_2.27">::function(), pattern, flags,
                               on_error, matches);
}

}  // namespace verbatim::preload
