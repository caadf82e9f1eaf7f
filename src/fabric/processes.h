#pragma once

#include <linux/futex.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "fabric/name.h"
#include "fabric/nodes.h"
#include "fabric/session.h"
#include "fabric/usage.h"
#include "fabric/wire.h"
#include "os/mapping.h"
#include "os/syscall.h"

namespace verbatim::fabric {

/// A process's place in the table, and above it a serial number. Unlike a pid it is not reused
/// when the process calls exec. Zero is nobody.
enum class ProcessId : uint32_t {};

/// Names a descriptor that a process has left with the broker, for its peers to fetch.
enum class Handle : uint32_t {
  kNone,
  kFile,    ///< The memory file that holds its queues and its shared pages.
  kMemory,  ///< Its /proc/self/mem.
  kMaps,    ///< Its /proc/self/maps.
  kAgent,   ///< The pipe that its agent thread reads.
  kFirstFree,
};

/// A memory file holds each shared page at its own address, and queues from here on.
inline constexpr uint64_t kQueuesOffset = uint64_t{1} << 48;
inline constexpr uint64_t kMemoryFileBytes = 2 * kQueuesOffset;

/// A robust futex held by the process's agent thread. The kernel marks it as the process dies or
/// calls exec, before anyone can learn of that in another way.
struct Liveness {
  std::atomic<uint32_t> word;
  /// The kernel follows this list to the word. It is not in the process's private memory, which may
  /// be unmapped at that instant, for a move or by the OOM killer.
  robust_list_head held;
  robust_list entry;

  bool alive() const { return (word.load(std::memory_order_relaxed) & FUTEX_OWNER_DIED) == 0; }

  void tie_to_this_thread() {
    entry.next = &held.list;
    held = {{&entry}, reinterpret_cast<intptr_t>(&word) - reinterpret_cast<intptr_t>(&entry), {}};
    if (os::sys(SYS_set_robust_list, &held, sizeof held) == 0) word = os::sys(SYS_gettid);
  }
};

/// What one process's context cache has done on a miss.
struct CacheCounters {
  std::atomic<uint64_t> fetches;
  std::atomic<uint64_t> merges;
  std::atomic<uint64_t> evictions;
};

/// Who a process is, to fault rules and to the log.
struct Identity {
  pid_t pid;
  Sessions sessions;
  HostId host = kNoHost;
  Name host_name;
};

struct Process {
  alignas(os::kLineBytes) Liveness liveness;
  std::atomic<ProcessId> id;
  bool logged;
  std::atomic<bool> device_dead;
  Identity identity;
  Name program;
  alignas(os::kLineBytes) CacheCounters cache;
  /// On the least forgiving NIC: at least as many as the Writes that its QPs hold back, and how
  /// many of its threads need them to hold back no more.
  std::atomic<uint32_t> held_writes;
  std::atomic<uint32_t> settling;
  UsageCounters usage;
  Station station;

  /// Without what its threads, QPs and contexts have not yet moved here.
  Usage counted() const {
    Usage all;
    all.add(usage);
    all.misses = cache.fetches;
    all.merges = cache.merges;
    all.evictions = cache.evictions;
    return all;
  }
};

/// The processes that have the device open, in shared memory. The broker hands out the places.
struct Processes {
  static constexpr uint32_t kMax = 4096;

  /// Counts departures, so that survivors know when to drop what they hold of others.
  std::atomic<uint32_t> departures;
  std::array<Process, kMax> table;

  Process& operator[](ProcessId id) { return table[raw(id) % kMax]; }
};

}  // namespace verbatim::fabric
