#pragma once

#include <atomic>

#include "fabric/location.h"
#include "os/likely.h"
#include "trace/event.h"

/// How the library and the broker write to their fabric's stream. With none, a hook is one branch.
namespace verbatim::trace {

namespace detail {

inline constinit std::atomic<bool> active{false};

void write(const Body& body, bool with_stack, std::span<const ibv_sge> sges);

template <class Happening>
[[gnu::noinline, gnu::cold]] void write_one(Happening what, bool with_stack,
                                            std::span<const ibv_sge> sges) {
  write(what, with_stack, sges);
}

}  // namespace detail

/// Starts writing to the stream that the fabric has now, if any. No other thread may be writing.
void attach(const fabric::Location& location);
/// For the child of a fork, which has no mapping of the stream.
void forget_after_fork();

inline bool active() { return UNLIKELY(detail::active.load(std::memory_order_relaxed)); }

template <class Happening>
void emit(Happening what) {
  if (active()) detail::write_one(what, false, {});
}

/// The same with the program's stack, for what happens in one of its calls.
template <class Happening>
void emit_call(Happening what, std::span<const ibv_sge> sges = {}) {
  if (active()) detail::write_one(what, true, sges);
}

/// Tell the CPU observer which bytes are registered. Ranges may overlap, and are counted.
void watch(uint64_t address, uint64_t length);
void unwatch(uint64_t address, uint64_t length);

/// Management datagrams order the programs that exchange them, as a socket would.
inline constexpr SyncKey kManagementKey{1};

}  // namespace verbatim::trace
