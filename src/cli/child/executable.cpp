#include "cli/child/executable.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "os/elf_file.h"

namespace verbatim::cli {
namespace {

/// Whether the loader will run in its secure mode, which ignores LD_PRELOAD.
std::string privilege_of(const std::string& path) {
  struct stat file {};
  struct statvfs mount {};
  if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &mount) != 0 ||
      (mount.f_flag & ST_NOSUID) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
    return "";
  }
  constexpr mode_t kSetsGroup = S_ISGID | S_IXGRP;
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is set-user-ID";
  if ((file.st_mode & kSetsGroup) == kSetsGroup && file.st_gid != getgid()) {
    return "is set-group-ID";
  }
  const bool capable = getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
  return capable && getuid() != 0 ? "has file capabilities" : "";
}

std::string fault_in_linking(const os::ElfFile& file) {
  if (!file.is_elf()) return "";
  if (!file.is_x86_64()) return "is not an x86-64 program";
  const std::string loader = file.interpreter();
  if (loader.find("ld-musl") != std::string::npos) return "is linked with musl, not glibc";
  // The loader has no loader either, but it is a shared library with a name.
  return loader.empty() && file.names(DT_SONAME).empty() ? "is statically linked" : "";
}

/// The program that a #! line leads to, looking through `env NAME`.
std::string interpreter_in(const std::string& start) {
  std::istringstream words(start.substr(2, start.find('\n') - 2));
  std::string interpreter;
  std::string argument;
  words >> interpreter >> argument;
  if (interpreter.ends_with("/env")) return find_program(argument);
  return find_program(interpreter.starts_with('/') ? interpreter : "./" + interpreter);
}

}  // namespace

std::string find_program(const std::string& name) {
  const auto runnable = [](const std::string& path) {
    struct stat file {};
    return stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
           access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runnable(name) ? name : "";
  const char* variable = std::getenv("PATH");
  std::istringstream folders(std::string(variable != nullptr ? variable : "/bin:/usr/bin") + ":");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (std::string path = std::filesystem::path(folder) / name; runnable(path)) return path;
  }
  return "";
}

void warn_unless_preloadable(const std::string& command) {
  constexpr int kMaxInterpreters = 5;
  std::string path = find_program(command);
  for (int depth = 0; depth <= kMaxInterpreters && !path.empty(); ++depth) {
    const os::ElfFile file(os::Fd(os::open_raw(path.c_str(), O_RDONLY)));
    if (const std::string start = file.text_at(0); start.starts_with("#!")) {
      path = interpreter_in(start);
      continue;
    }
    const std::string who =
        depth == 0 ? path : fmt::format("{}, the interpreter of {},", path, command);
    if (const std::string privilege = privilege_of(path); !privilege.empty()) {
      fmt::print(stderr,
                 "verbatim: {} {}, so neither it nor its children will see the device; run a plain "
                 "copy, or put `verbatim run` after it\n",
                 who, privilege);
    } else if (const std::string fault = fault_in_linking(file); !fault.empty()) {
      fmt::print(stderr,
                 "verbatim: {} {}, so it will not see the device; only dynamically linked x86-64 "
                 "glibc programs do, those that it starts included\n",
                 who, fault);
    }
    return;
  }
}

}  // namespace verbatim::cli
