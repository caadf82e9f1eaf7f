// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include <cstdint>
#include <utility>

#include "trace/ring.h"

// The basics come first.
extern "C" {
#include <pub_tool_basics.h>
}
#include <pub_tool_vki.h>

extern "C" {
#include <pub_tool_aspacemgr.h>
#include <pub_tool_debuginfo.h>
#include <pub_tool_libcassert.h>
#include <pub_tool_libcbase.h>
#include <pub_tool_libcfile.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_libcproc.h>
#include <pub_tool_machine.h>
#include <pub_tool_mallocfree.h>
#include <pub_tool_options.h>
#include <pub_tool_stacktrace.h>
#include <pub_tool_threadstate.h>
#include <pub_tool_tooliface.h>
#include <pub_tool_transtab.h>

/// The core's own way into the kernel, which its public headers leave out.
SysRes VG_(do_syscall)(UWord number, UWord, UWord, UWord, UWord, UWord, UWord, UWord, UWord);
}

/// The CPU observer: a Valgrind tool that writes a program's accesses and synchronisation to the
/// event stream. Valgrind runs one thread at a time, so nothing here takes a lock. There is no libc
/// and no static constructor.
namespace verbatim::observer {

/// Valgrind's own number for a thread, which it reuses.
using Slot = ::ThreadId;

/// A half-open range of the program's addresses.
struct Span {
  uint64_t begin;
  uint64_t end;

  bool contains(uint64_t address) const { return begin <= address && address < end; }
};

/// Returns a system call's result, or minus its error number.
template <class... Args>
long call_kernel(long number, Args... args) {
  const std::array<UWord, 5> words{(UWord)args...};
  const SysRes result =
      VG_(do_syscall)(number, words[0], words[1], words[2], words[3], words[4], 0, 0, 0);
  return sr_isError(result) ? -static_cast<long>(sr_Err(result))
                            : static_cast<long>(sr_Res(result));
}

/// The file that is mapped at an address, or "".
inline std::string_view file_at(uint64_t address) {
  const NSegment* segment = VG_(am_find_nsegment)(address);
  const char* name = segment != nullptr ? VG_(am_get_filename)(segment) : nullptr;
  return name != nullptr ? name : "";
}

inline bool is_in_library(uint64_t address) {
  return file_at(address).ends_with("/libverbatim.so");
}

}  // namespace verbatim::observer
