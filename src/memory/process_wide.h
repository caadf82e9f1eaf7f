#pragma once

#include <memory_resource>

#include "os/fork_mutex.h"
#include "os/lasting.h"

/// For SharedPages alone.
namespace verbatim::memory {

class SharedPages;

class PageResource : public std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* memory, size_t bytes, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

/// What the hooks on madvise(), mremap() and fork() can see.
struct ProcessWide {
  /// The program's allocator takes this by way of madvise(), so its holder must not allocate.
  os::ForkMutex tables;
  std::mutex agent;
  SharedPages* instance = nullptr;
  std::atomic<uint64_t> moved_begin{0};
  std::atomic<uint64_t> moved_end{0};
  std::atomic<int> calls_in_progress{0};
  PageResource pages;
};
inline constinit os::Lasting<ProcessWide> process_wide;
inline constinit auto& process = process_wide.value;

}  // namespace verbatim::memory
