// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-or-later
#pragma once

#include <cstdint>

/// The events that the CPU observer writes. event.h has the rest, and the order of the stream.
/// This file is shared with the observer, so it needs no library.
namespace verbatim::trace {

/// A process, as the kernel numbers it.
enum class Pid : uint32_t {};
/// A thread. No two in a stream have the same, and zero is none.
enum class ThreadId : uint32_t {};
/// A call stack, whose frames the reader keeps. Zero is none.
enum class StackId : uint64_t {};
/// Whatever threads synchronise through: a pipe, a connection, a moment in another thread.
enum class SyncKey : uint64_t {};

/// Spreads a number's bits, to make a key or a hash of it.
constexpr uint64_t mix(uint64_t value) {
  value *= 0x9e3779b97f4a7c15;
  return value ^ value >> 32;
}

/// One frame of the event's stack. The file's path follows it. The reader keeps these to itself.
struct FrameDefined {
  static constexpr uint8_t kKind = 0;
  uint64_t address;
  uint32_t depth;
};

/// The process runs a new program, or is the child of a fork, and the observer watches its CPU.
/// Any regions that this pid had are gone. A process without this event shows only its verbs.
struct ProcessObserved {
  static constexpr uint8_t kKind = 1;
  Pid forked_from;  ///< Zero after exec.
};

/// The program touched every one of these bytes, all of which are registered. What the library
/// itself reads and writes, such as inline data, is left out.
///
/// One event stands for a run of adjacent or repeated accesses by one instruction. It is written
/// after the last of them and before the thread's next event of another kind, and runs are written
/// in the order in which they began. So a load that saw a request's bytes follows its Arrived.
struct Accessed {
  static constexpr uint8_t kKind = 2;
  enum Type : uint8_t { kLoad, kStore, kAtomic };
  /// Of a lone load of a word: it decides a branch, or whether a loop goes on waiting.
  enum Use : uint8_t { kOther, kTested, kAwaited };

  uint64_t address;
  uint64_t length;
  uint32_t count;  ///< Of accesses. In a polling loop they add up to more than `length`.
  uint8_t width;   ///< Of each access, or zero for a system call's.
  Type type;
  Use use;
  /// The low byte of the instruction's address. Those in memcmp() and its kin share one stack.
  uint8_t instruction;
};

/// One step of a system call that sends or receives on a byte stream: a pipe, or one direction of a
/// connection. Others run between the steps and the kernel's work, so only the counts tell whose
/// bytes a read has taken. Every call begins and ends, even if it fails.
struct Transfer {
  /// A send releases as it begins or continues. A read acquires as it continues or ends.
  enum Step : uint8_t { kNone, kBegins, kContinues, kEnds };

  Step step;
  /// At the end, those that were moved. Before that, those that a read has seen.
  uint32_t bytes;
  /// Of a read: the bytes that were waiting after it began. Of a send that ends: those that TCP
  /// still holds back.
  uint32_t queued;
  /// Of a send. It tells apart connections that have had the same ports.
  uint32_t inode;
};

/// What the thread has done so far happens before whatever follows a later Acquired of this key.
///
/// All of the program's own synchronisation comes as these two: threads, fork, exec, exit and wait,
/// locks, atomics and plain flags, pipes, sockets, files, signals, MADs and connection management.
/// Releases of one key add up. Acquiring a key that nobody has released does nothing. If both are
/// transfers, the read acquires only the sends that it has come to.
struct Released {
  static constexpr uint8_t kKind = 3;
  SyncKey key;
  Transfer transfer;
};
struct Acquired {
  static constexpr uint8_t kKind = 4;
  SyncKey key;
  Transfer transfer;
};

/// Pages, some of them registered, are no longer the ones that were there.
struct PagesLost {
  static constexpr uint8_t kKind = 5;
  enum Cause : uint8_t { kUnmapped, kReplaced, kMoved, kDropped };

  uint64_t address;
  uint64_t length;
  Cause cause;
};

/// The thread is about to fork. Written only by a process that has the device open.
struct Forking {
  static constexpr uint8_t kKind = 6;
  bool to_exec;  ///< By vfork() or posix_spawn(), which copy no pages.
};

/// The program loaded a field that an error completion leaves undefined, or a copy of one.
struct UndefinedFieldUsed {
  static constexpr uint8_t kKind = 7;
  uint32_t offset;  ///< In ibv_wc.
};

/// The thread is about to sleep in poll(), select() or epoll_wait() on a completion channel that
/// has no event. There is one for each such channel.
struct Sleeping {
  static constexpr uint8_t kKind = 8;
  uint32_t channel;  ///< An ObjectId.
};
/// A descriptor has ended that sleep, and not a timeout or a signal.
struct Woken {
  static constexpr uint8_t kKind = 9;
};

/// An undefined 32-bit field of an ibv_wc holds this plus its offset, by which the observer knows
/// it.
inline constexpr uint32_t kPoison = 0xbad0c100;

}  // namespace verbatim::trace
