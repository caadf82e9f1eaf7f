// SPDX-License-Identifier: GPL-2.0-or-later
// Starts a program under the observer, or by itself if Valgrind cannot run it. Valgrind comes back
// here at each exec.
//
// Usage: observe --stream=FILE PROGRAM [ARGUMENT]...

#include <elf.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <vector>

namespace {

namespace fs = std::filesystem;

constexpr int kNotFound = 127;
constexpr int kCannotExecute = 126;

/// As execvp() would find it. Empty if there is none.
fs::path find_program(const std::string& name) {
  const auto runs = [](const fs::path& path) {
    return access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path);
  };
  if (name.find('/') != name.npos) return runs(name) ? name : "";
  const char* variable = std::getenv("PATH");
  std::istringstream folders(variable != nullptr ? variable : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (runs(fs::path(folder) / name)) return fs::path(folder) / name;
  }
  return {};
}

template <class Part>
Part read_at(std::ifstream& file, uint64_t offset) {
  Part part{};
  file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&part), sizeof part);
  return part;
}

/// The names of the libraries and the symbols that an ELF file needs and offers.
std::string dynamic_names(std::ifstream& file, const Elf64_Ehdr& header) {
  constexpr uint64_t kMostBytes = 64 << 20;
  for (uint64_t index = 0; index < header.e_shnum && file; ++index) {
    const auto section = read_at<Elf64_Shdr>(file, header.e_shoff + index * sizeof(Elf64_Shdr));
    if (section.sh_type != SHT_STRTAB || (section.sh_flags & SHF_ALLOC) == 0) continue;
    std::string names(std::min(section.sh_size, kMostBytes), '\0');
    file.seekg(static_cast<std::streamoff>(section.sh_offset))
        .read(names.data(), std::ssize(names));
    return names;
  }
  return {};
}

/// Why Valgrind cannot run a program, or null.
const char* obstacle_in(const fs::path& program) {
  if ((fs::status(program).permissions() & (fs::perms::set_uid | fs::perms::set_gid)) !=
      fs::perms::none) {
    return "it changes its user or group";
  }
  if (program.filename().string().starts_with("valgrind")) return "it is Valgrind";
  std::ifstream file(program, std::ios::binary);
  if (!file) return "it cannot be read";
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return nullptr;
  if (header.e_machine != EM_X86_64 || header.e_ident[EI_CLASS] != ELFCLASS64)
    return "it is not an x86-64 program";
  const std::string names = dynamic_names(file, header);
  for (const char* sign : {"__asan_init", "__tsan_init", "__msan_init", "__lsan_init", "liblsan"}) {
    if (names.find(sign) != names.npos) return "it is built with a sanitizer";
  }
  return nullptr;
}

std::vector<std::string> valgrind_options() {
  // Valgrind would give the main thread no more than 16 MiB.
  rlimit stack{};
  getrlimit(RLIMIT_STACK, &stack);
  const rlim_t stack_bytes = std::clamp<rlim_t>(stack.rlim_cur, 1U << 20, 1U << 30);
  return {"--tool=verbatim",
          "--quiet",
          "--command-line-only=yes",
          "--trace-children=yes",
          "--vgdb=no",
          "--sim-hints=lax-ioctls",
          "--fair-sched=yes",
          "--run-libc-freeres=no",
          "--run-cxx-freeres=no",
          "--max-threads=2048",
          "--main-stacksize=" + std::to_string(stack_bytes)};
}

int start_plainly(char** command) {
  execvp(command[0], command);
  const int error = errno;
  std::fprintf(stderr, "verbatim: cannot run %s: %s\n", command[0], std::strerror(error));
  return error == ENOENT ? kNotFound : kCannotExecute;
}

int launch(std::span<char*> arguments) {
  // At an exec the options that we gave Valgrind come first, and ours is the last of them.
  const auto stream = std::ranges::find_if(
      arguments, [](std::string_view word) { return word.starts_with("--stream="); });
  if (arguments.end() - stream < 2)
    throw std::runtime_error("usage: observe --stream=FILE PROGRAM...");
  char** command = &stream[1];
  const fs::path program = find_program(command[0]);
  if (program.empty()) return start_plainly(command);
  if (const char* obstacle = obstacle_in(program)) {
    std::fprintf(
        stderr,
        "verbatim: only the verbs of %s are checked, and not its loads and stores, because %s\n",
        command[0], obstacle);
    unsetenv("VALGRIND_LIB");
    return start_plainly(command);
  }

  const fs::path self = fs::canonical("/proc/self/exe");
  setenv("VALGRIND_LAUNCHER", self.c_str(), 1);
  setenv("VALGRIND_LIB", self.parent_path().c_str(), 1);
  std::string tool = self.parent_path() / "verbatim-amd64-linux";
  std::vector<std::string> options = valgrind_options();
  std::vector<char*> words{tool.data()};
  for (std::string& option : options) words.push_back(option.data());
  words.insert(words.end(), stream, arguments.end());
  words.push_back(nullptr);
  return start_plainly(words.data());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return launch({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "verbatim: %s\n", error.what());
    return kCannotExecute;
  }
}
