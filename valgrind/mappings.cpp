// SPDX-License-Identifier: GPL-2.0-or-later
#include "mappings.h"

#include <linux/mman.h>

#include "channels.h"
#include "pages.h"
#include "threads.h"

/// The core's own, which unlike the tools' version may be called during a system call.
extern "C" void VG_(discard_translations)(Addr start, ULong bytes, const HChar* who);

namespace verbatim::observer {
namespace {

using trace::PagesLost;

Span pages_at(uint64_t address, uint64_t bytes) { return {address, address + VG_PGROUNDUP(bytes)}; }

void report_loss(Span lost, PagesLost::Cause cause) {
  bool registered = false;
  for_each_registered(lost, [&](Span /*part*/) { registered = true; });
  if (!registered) return;
  const Slot thread = VG_(get_running_tid)();
  const Stack stack = Stack::of(thread);
  timeline_of(thread).write(PagesLost{lost.begin, lost.end - lost.begin, cause}, &stack);
}

void on_unmap(Addr address, SizeT bytes) {
  remove_shared(pages_at(address, bytes));
  report_loss(pages_at(address, bytes), PagesLost::kUnmapped);
}

/// The kernel keeps the page in which the heap now ends.
void on_heap_shrunk(Addr address, SizeT bytes) {
  report_loss({VG_PGROUNDUP(address), VG_PGROUNDUP(address + bytes)}, PagesLost::kUnmapped);
}

void on_move(Addr from, Addr to, SizeT bytes) {
  if (const auto place = shared_place(from)) add_shared(pages_at(to, bytes), *place);
  report_loss(pages_at(from, bytes), PagesLost::kMoved);
}

void note_mmap(const UWord* arguments, uint64_t address) {
  const Span mapped = pages_at(address, arguments[1]);
  const UWord flags = arguments[3];
  remove_shared(mapped);
  if ((flags & MAP_FIXED) != 0) report_loss(mapped, PagesLost::kReplaced);
  if ((flags & MAP_SHARED) == 0 || file_at(address).starts_with("/memfd:verbatim")) return;
  vg_stat file{};
  if ((flags & MAP_ANONYMOUS) != 0 || VG_(fstat)(static_cast<Int>(arguments[4]), &file) != 0) {
    // Only children can share it, and they inherit the place.
    return add_shared(mapped, place_of_file(VG_(getpid)(), address));
  }
  if (is_anonymous(arguments[4], "[io_uring]")) return add_shared(mapped, kIoRingPlaces.begin);
  add_shared(mapped, place_of_file(file.dev, file.ino) + arguments[5]);
}

/// Valgrind takes code from a file to be constant, but UCX and Open MPI patch hooks into libc.
void on_protect(Addr address, SizeT bytes, Bool /*readable*/, Bool /*writable*/, Bool executable) {
  if (executable != 0) VG_(discard_translations)(address, bytes, "verbatim");
}

/// Shared pages stay where they are unless they are removed from their file.
bool drops_pages(uint64_t address, UWord advice) {
  return advice == MADV_REMOVE ||
         ((advice == MADV_DONTNEED || advice == MADV_FREE) && !shared_place(address));
}

}  // namespace

void start_mappings() {
  VG_(track_die_mem_munmap)(on_unmap);
  VG_(track_die_mem_brk)(on_heap_shrunk);
  VG_(track_copy_mem_remap)(on_move);
  VG_(track_change_mem_mprotect)(on_protect);
}

void note_mapping_call(UInt number, const UWord* arguments, uint64_t result) {
  if (number == SYS_mmap) {
    note_mmap(arguments, result);
  } else if (number == SYS_mremap) {
    // It may have grown.
    if (const auto place = shared_place(result)) add_shared(pages_at(result, arguments[2]), *place);
  } else if (number == SYS_shmat) {
    add_shared({result, VG_(am_find_nsegment)(result)->end + 1}, place_of_file(0, arguments[0]));
  } else if (number == SYS_madvise && drops_pages(arguments[0], arguments[2])) {
    report_loss(pages_at(arguments[0], arguments[1]), PagesLost::kDropped);
  }
}

}  // namespace verbatim::observer
