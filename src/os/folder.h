#pragma once

#include <dirent.h>
#include <unistd.h>

#include <array>

#include "os/syscall.h"

namespace verbatim::os {

/// Calls `visit(name, number)` for each numbered entry of a /proc folder, until it returns false.
/// Returns whether it reached the end. It calls nothing in libc.
template <class Visitor>
bool for_each_numbered(int folder, Visitor visit) {
  alignas(dirent64) std::array<char, 2048> entries;
  sys(SYS_lseek, folder, 0, SEEK_SET);
  long size = 0;
  while ((size = sys(SYS_getdents64, folder, entries.data(), entries.size())) > 0) {
    for (long offset = 0; offset < size;) {
      const auto& entry = reinterpret_cast<const dirent64&>(entries[offset]);
      offset += entry.d_reclen;
      const char* digit = entry.d_name;
      int number = 0;
      for (; *digit >= '0' && *digit <= '9'; ++digit) number = number * 10 + *digit - '0';
      if (digit != entry.d_name && !visit(entry.d_name, number)) return false;
    }
  }
  return size == 0;
}

}  // namespace verbatim::os
