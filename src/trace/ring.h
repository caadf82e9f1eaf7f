// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-or-later
#pragma once

#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <span>
#include <string_view>

#include "trace/walks.h"

/// The stream in shared memory: a ring for each thread, and a counter that orders their records.
/// This file is shared with the CPU observer, so it needs no library.
///
/// A record takes its number just before it is published, and whatever it causes takes a later one.
/// So the reader never waits for a missing number, and a writer may be killed at any instruction.
namespace verbatim::trace {

/// The event's body follows, and then a tail: a scatter list or a path. Each is padded to 8 bytes.
struct Record {
  uint64_t sequence;
  uint16_t stack;  ///< A place in its ring's table of stacks. Zero is none.
  uint16_t tail_bytes;
  uint8_t body_bytes;
  uint8_t kind;

  static constexpr uint32_t kMaxTailBytes = 4096;
  static constexpr uint32_t padded(uint32_t bytes) { return (bytes + 7) & ~7U; }
  uint32_t tail_offset() const { return sizeof(Record) + padded(body_bytes); }
  uint32_t bytes() const { return tail_offset() + padded(tail_bytes); }
};

struct Ring {
  static constexpr uint32_t kBytes = 1U << 18;
  static constexpr uint32_t kStacks = 4096;

  /// The kernel's numbers for the process and the thread, or zero if the ring is free.
  std::atomic<uint64_t> owner;
  ThreadId thread;
  std::atomic<bool> closed;
  alignas(64) std::atomic<uint64_t> tail;
  alignas(64) std::atomic<uint64_t> head;
  /// Hashes of the stacks that the reader has been told of.
  alignas(64) std::array<uint64_t, kStacks> stacks;
  Walks walks;
  /// A record never wraps: it runs on into the spare room.
  alignas(64) std::array<std::byte, kBytes + 2 * Record::kMaxTailBytes> bytes;

  std::byte* at(uint64_t position) { return &bytes[position % kBytes]; }
};

/// How much a reader needs to know of each request.
enum class Detail : uint8_t {
  kEverything,
  kPosts,  ///< Only what the program does, so requests may keep to the express lane.
};

struct Stream {
  static constexpr uint64_t kMagic = 0x31'6d'61'65'72'74'73'76;
  static constexpr uint32_t kRings = 4096;
  static constexpr uint32_t kSharedWords = 1U << 20;

  std::atomic<uint64_t> magic;  ///< Zero once the reader has gone.
  Pid reader;
  uint64_t pid_namespace;  ///< The inode of the one in which the reader looks for writers.
  Detail detail;
  std::atomic<uint32_t> last_thread;
  std::atomic<uint32_t> rings_used;
  std::atomic<bool> lost;
  std::atomic<uint64_t> stalled_at;  ///< The heartbeat at which a writer last gave up.
  alignas(64) std::atomic<uint64_t> heartbeat;
  alignas(64) std::atomic<uint64_t> sequence;
  /// For the CPU observer: who last stored to each word that processes share, by its hash.
  alignas(64) std::array<std::atomic<uint64_t>, kSharedWords> shared_words;
  std::array<Ring, kRings> rings;
};

/// Where an instruction is: a file, and an address as that file's symbols count them.
struct CodePlace {
  std::string_view file;
  uint64_t address;
};

/// One thread's end of the stream. `System` has call(number, arguments...), which makes a system
/// call and returns its result or minus the error, and locate(address), which gives a CodePlace.
template <class System>
class RingWriter {
 public:
  /// A writer that finds no ring drops everything.
  void open(Stream& stream) {
    stream_ = &stream;
    ring_ = nullptr;
    head_ = 0;
    number_ = kNoNumber;
    thread_ = ThreadId{++stream.last_thread};
    await([this] { return claim_ring(); });
  }
  void close() {
    if (ring_ != nullptr) ring_->closed = true;
    ring_ = nullptr;
  }
  ThreadId thread() const { return thread_; }
  Ring* ring() const { return ring_; }

  /// Returns the place for a record's body, with its tail after that, or null if it is dropped.
  /// Waits while the ring is full, for as long as the reader is at work.
  std::byte* reserve(uint8_t kind, uint8_t body_bytes, uint16_t stack, uint16_t tail_bytes) {
    if (ring_ == nullptr) return nullptr;
    const uint64_t start = ring_->tail.load(std::memory_order_relaxed);
    end_ = start + Record{0, stack, tail_bytes, body_bytes}.bytes();
    const auto has_room = [this] { return end_ - (head_ = ring_->head) <= Ring::kBytes; };
    if (end_ - head_ > Ring::kBytes && !await(has_room)) return nullptr;
    reserved_ = reinterpret_cast<Record*>(ring_->at(start));
    *reserved_ = {0, stack, tail_bytes, body_bytes, kind};
    return ring_->at(start) + sizeof(Record);
  }

  void publish(bool reuses_number = false) {
    // Taking a number waits for every store before it. While nobody else has taken one, the last
    // gives the same order.
    if (!reuses_number || stream_->sequence != number_ + 1) number_ = stream_->sequence++;
    reserved_->sequence = number_;
    ring_->tail.store(end_, std::memory_order_release);
    // The reader had these lines last.
    constexpr uint64_t kAhead = 1024;
    __builtin_prefetch(ring_->at(end_ + kAhead), 1);
    __builtin_prefetch(ring_->at(end_ + kAhead + 64), 1);
  }

  void append(uint8_t kind, std::span<const std::byte> body, uint16_t stack = 0,
              std::span<const std::byte> tail = {}) {
    tail = tail.first(std::min<size_t>(tail.size(), Record::kMaxTailBytes));
    std::byte* place = reserve(kind, body.size(), stack, tail.size());
    if (place == nullptr) return;
    __builtin_memcpy(place, body.data(), body.size());
    if (!tail.empty())
      __builtin_memcpy(place + Record::padded(body.size()), tail.data(), tail.size());
    publish();
  }

  template <class Body>
  void append(const Body& body, uint16_t stack = 0, std::span<const std::byte> tail = {}) {
    append(Body::kKind, std::as_bytes(std::span(&body, 1)), stack, tail);
  }

  /// Tells the reader of a stack if need be. The result is good until the next call.
  uint16_t define_stack(std::span<const uint64_t> frames) {
    if (ring_ == nullptr || frames.empty()) return 0;
    uint64_t hash = static_cast<uint32_t>(thread_);
    for (const uint64_t frame : frames) hash = mix(hash ^ frame);
    const auto place = static_cast<uint16_t>(1 + hash % (Ring::kStacks - 1));
    if (ring_->stacks[place] == hash) return place;
    ring_->stacks[place] = hash;
    for (uint32_t depth = 0; depth < frames.size(); ++depth) {
      const CodePlace code = System::locate(frames[depth]);
      append(FrameDefined{code.address, depth}, place, std::as_bytes(std::span(code.file)));
    }
    return place;
  }

 private:
  static constexpr uint64_t kNoNumber = UINT64_MAX / 2;

  bool claim_ring() {
    const uint64_t owner = System::call(SYS_getpid) << 32 | System::call(SYS_gettid);
    for (uint32_t index = 0; index < Stream::kRings; ++index) {
      Ring& ring = stream_->rings[index];
      uint64_t free = 0;
      if (ring.owner != 0 || !ring.owner.compare_exchange_strong(free, owner)) continue;
      ring.thread = thread_;
      head_ = ring.head;
      ring_ = &ring;
      uint32_t used = stream_->rings_used;
      while (used <= index && !stream_->rings_used.compare_exchange_weak(used, index + 1)) {
      }
      return true;
    }
    return false;
  }

  static time_t seconds() {
    timespec now{};
    System::call(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec;
  }

  /// Gives up at once if the reader has died, and after some seconds if nothing comes of waiting.
  /// Then nobody waits again until the reader has moved.
  template <class Condition>
  [[gnu::noinline]] bool await(Condition done) {
    // A recorder empties a ring in less time than the longest nap, and an analyser in far more.
    constexpr long kLongestNap = 256'000;
    timespec nap{0, kLongestNap / 16};
    constexpr time_t kPatienceSeconds = 5;
    for (time_t since = seconds(); !done();) {
      const uint64_t beat = stream_->heartbeat;
      if (System::call(SYS_kill, static_cast<long>(stream_->reader), 0) == -ESRCH)
        stream_->magic = 0;
      if (seconds() - since > kPatienceSeconds || stream_->magic != Stream::kMagic ||
          stream_->stalled_at == beat) {
        stream_->stalled_at = beat;
        stream_->lost = true;
        return false;
      }
      const time_t before = seconds();
      System::call(SYS_nanosleep, &nap, nullptr);
      nap.tv_nsec = std::min(4 * nap.tv_nsec, kLongestNap);
      // Time for which this process was stopped does not count against the reader.
      if (seconds() - before > 1) since = seconds();
      if (ring_ != nullptr && stream_->heartbeat != beat) since = seconds();
    }
    return true;
  }

  Stream* stream_ = nullptr;
  Ring* ring_ = nullptr;
  uint64_t head_ = 0;
  uint64_t end_ = 0;
  Record* reserved_ = nullptr;
  uint64_t number_ = 0;
  ThreadId thread_{};
};

/// What the library asks of the CPU observer, as Valgrind's client requests.
enum class Request : uint32_t {
  /// With the stream's path. Answers 1 if the observer writes
  /// to that stream. The library's records then go through it, in order with its own.
  kGreet = 'V' << 24 | 'B' << 16,
  kAppend,        ///< With an Appendix.
  kWatch,         ///< With an address and a length, which are registered from now on.
  kUnwatch,       ///< Undoes one kWatch.
  kExpectPoison,  ///< The program is about to be handed an error completion.
  kWatchChannel,  ///< With a completion channel's descriptor and its number.
};

struct Appendix {
  uint8_t kind;
  bool with_stack;
  std::span<const std::byte> body;
  std::span<const std::byte> tail;
};

}  // namespace verbatim::trace
