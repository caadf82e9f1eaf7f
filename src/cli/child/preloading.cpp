#include "cli/child/preloading.h"

#include <elf.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "os/fd.h"

namespace verbatim::cli {
namespace {

/// What lies beyond the file's end, or cannot be read, is zeros.
template <class Record>
Record read_at(const os::Fd& file, uint64_t offset) {
  Record record{};
  os::sys_retry(SYS_pread64, file.get(), &record, sizeof record, offset);
  return record;
}

std::string text_at(const os::Fd& file, uint64_t offset) {
  // As much of a #! line as the kernel reads.
  const auto bytes = read_at<std::array<char, 256>>(file, offset);
  return {bytes.data(), strnlen(bytes.data(), bytes.size())};
}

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

/// The loader has no loader either, but it is a shared library with a name.
bool has_soname(const os::Fd& file, const Elf64_Phdr& dynamic) {
  for (uint64_t at = 0; at < dynamic.p_filesz; at += sizeof(Elf64_Dyn)) {
    const Elf64_Sxword tag = read_at<Elf64_Dyn>(file, dynamic.p_offset + at).d_tag;
    if (tag == DT_SONAME || tag == DT_NULL) return tag == DT_SONAME;
  }
  return false;
}

std::string fault_in_linking(const os::Fd& file) {
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return "";
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    return "is not an x86-64 program";
  }
  for (uint64_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_at<Elf64_Phdr>(file, header.e_phoff + index * header.e_phentsize);
    if (segment.p_type == PT_DYNAMIC && has_soname(file, segment)) return "";
    if (segment.p_type != PT_INTERP) continue;
    const bool musl = text_at(file, segment.p_offset).find("ld-musl") != std::string::npos;
    return musl ? "is linked with musl, not glibc" : "";
  }
  return "is statically linked";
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

std::string find_library() {
  const auto prefix = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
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

void warn_unless_preloadable(const std::string& command) {
  constexpr int kMaxInterpreters = 5;
  std::string path = find_program(command);
  for (int depth = 0; depth <= kMaxInterpreters && !path.empty(); ++depth) {
    const os::Fd file(os::open_raw(path.c_str(), O_RDONLY));
    if (const std::string start = text_at(file, 0); start.starts_with("#!")) {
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
