#pragma once

#include <atomic>

#include "fabric/location.h"
#include "os/likely.h"
#include "trace/event.h"

/// How the library and the broker write to their fabric's stream. With none, a hook is one branch.
namespace verbatim::trace {

namespace detail {

inline constinit std::atomic<bool> active{false};
inline constinit std::atomic<bool> posts_only{false};

template <class Happening>
inline constexpr uint8_t kKindOf = Body(Happening{}).index();

void write(uint8_t kind, std::span<const std::byte> body, bool with_stack,
           std::span<const std::byte> tail);

/// Returns the place for the body and its tail, or null if they are dropped.
void* begin_post(uint8_t kind, uint8_t body_bytes, uint16_t tail_bytes);
void end_post();

template <class Happening>
[[gnu::noinline, gnu::cold]] void write_one(Happening what, bool with_stack,
                                            std::span<const std::byte> tail) {
  write(kKindOf<Happening>, std::as_bytes(std::span(&what, 1)), with_stack, tail);
}

}  // namespace detail

/// Starts writing to the stream that the fabric has now, if any. No other thread may be writing.
/// A process that the reader expects, and that cannot reach it, leaves word of that.
void attach(const fabric::Location& location, bool is_expected = true);
/// For the child of a fork, which has no mapping of the stream.
void forget_after_fork();

inline bool active() { return UNLIKELY(detail::active.load(std::memory_order_relaxed)); }
/// Whether requests must take the full lane, whose hooks follow each step.
inline bool follows_requests() { return active() && !detail::posts_only; }

template <class Happening>
void emit(Happening what) {
  if (active()) detail::write_one(what, false, {});
}

/// The same with the program's stack, for what happens in one of its calls.
template <class Happening>
void emit_call(Happening what, std::span<const ibv_sge> sges = {}) {
  if (active()) detail::write_one(what, true, std::as_bytes(sges));
}

/// The same for a post, which a profile has to record at the program's own speed. The event is made
/// in its place: loading what has just been stored in smaller parts would wait for every earlier
/// store, the last request's payload among them.
template <class Make>
void emit_post(Make make, std::span<const ibv_sge> sges) {
  using Happening = decltype(make());
  static_assert(sizeof(Happening) % alignof(ibv_sge) == 0);
  if (!detail::posts_only.load(std::memory_order_relaxed)) return emit_call(make(), sges);
  void* place =
      detail::begin_post(detail::kKindOf<Happening>, sizeof(Happening), sges.size_bytes());
  if (place == nullptr) return;
  auto* copy = reinterpret_cast<ibv_sge*>(new (place) Happening(make()) + 1);
  for (const volatile ibv_sge& sge : sges) *copy++ = {sge.addr, sge.length, sge.lkey};
  detail::end_post();
}

/// These two add the path that comes with the event.
void emit_opening(DeviceOpened opened);
void emit_registration(Registered region);

/// Tell the CPU observer which bytes are registered. Ranges may overlap, and are counted.
void watch(uint64_t address, uint64_t length);
void unwatch(uint64_t address, uint64_t length);
/// Tells it a completion channel's descriptor, on which a thread may sleep without any verb.
void watch_channel(int fd, ObjectId channel);

/// Management datagrams order the programs that exchange them, as a socket would.
inline constexpr SyncKey kManagementKey{1};

}  // namespace verbatim::trace
