#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

/// What a process holds, as /proc tells it.
namespace verbatim::test {

inline std::filesystem::path proc_of(pid_t pid) { return "/proc/" + std::to_string(pid); }

inline std::vector<std::string> lines_of(const std::filesystem::path& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

/// The line of /proc/self/maps that covers an address, or nothing.
inline std::string mapping_at(const void* address) {
  const auto wanted = reinterpret_cast<uint64_t>(address);
  for (const std::string& line : lines_of("/proc/thread-self/maps")) {
    size_t dash = 0;
    const uint64_t begin = std::stoull(line, &dash, 16);
    if (begin <= wanted && wanted < std::stoull(line.substr(dash + 1), nullptr, 16)) return line;
  }
  return {};
}

/// Whether a page has been moved: it is then shared, at a file offset equal to its address.
inline bool is_moved(const void* address) {
  const std::string line = mapping_at(address);
  return line.find("s " + line.substr(0, line.find('-')) + " ") != std::string::npos;
}

inline size_t count_mappings(pid_t pid = getpid()) {
  return lines_of(proc_of(pid) / "maps").size();
}

inline size_t count_descriptors(pid_t pid = getpid()) {
  const std::filesystem::directory_iterator folder(proc_of(pid) / "fd");
  return std::distance(begin(folder), end(folder));
}

/// A figure of /proc/PID/status, such as "RssAnon".
inline size_t status_kib(const std::string& field, pid_t pid = getpid()) {
  for (const std::string& line : lines_of(proc_of(pid) / "status")) {
    if (line.starts_with(field + ":")) return std::stoull(line.substr(field.size() + 1));
  }
  throw std::runtime_error("no " + field + " in the status of " + std::to_string(pid));
}

/// The memory behind all the memfds that a process has open, mapped or not.
inline size_t memory_file_kib(pid_t pid = getpid()) {
  size_t total = 0;
  for (const auto& entry : std::filesystem::directory_iterator(proc_of(pid) / "fd")) {
    std::error_code closed;
    struct stat status {};
    if (read_symlink(entry, closed).string().starts_with("/memfd:") &&
        stat(entry.path().c_str(), &status) == 0) {
      total += status.st_blocks / 2;
    }
  }
  return total;
}

}  // namespace verbatim::test
