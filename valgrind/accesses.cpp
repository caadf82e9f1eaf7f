// SPDX-License-Identifier: GPL-2.0-or-later
#include "accesses.h"

#include <bit>

#include "channels.h"
#include "runs.h"

namespace verbatim::observer {

AccessLog access_log;

namespace {

using trace::Accessed;

Runs runs;
/// Who last stored to each word, by its address's low bits.
std::array<Stamp, 1U << 22> private_words;

void settle(Timeline& timeline) {
  runs.flush(timeline);
  timeline.end_epoch();
}

void meet(Stamp stamp, Timeline& timeline) {
  if (timeline.knows(stamp)) return;
  runs.flush(timeline);
  timeline.acquire(stamp);
}

// A store acquires the stamp that it replaces. So words that share an entry, and flags that share a
// word, can only add order and never lose any.

void synchronise_privately(uint64_t address, bool stores, Timeline& timeline) {
  Stamp& last = private_words[address / sizeof(uint64_t) % private_words.size()];
  meet(last, timeline);
  if (stores) last = timeline.stamp();
}

/// Other processes run meanwhile, so a store is stamped before it is made, with an epoch that has
/// been released.
void synchronise_processes(uint64_t place, bool stores, Timeline& timeline) {
  auto& last = stream->shared_words[place / sizeof(uint64_t) % trace::Stream::kSharedWords];
  for (uint64_t seen = last;;) {
    meet(std::bit_cast<Stamp>(seen), timeline);
    if (!stores) return;
    const auto stamp = std::bit_cast<uint64_t>(timeline.stamp());
    settle(timeline);
    if (seen == stamp || last.compare_exchange_strong(seen, stamp)) return;
  }
}

/// A thread that spins on the queue has nothing to acquire until some other event is written.
void synchronise_with_io_ring(bool stores, Timeline& timeline) {
  static std::pair<const Timeline*, uint64_t> last_look;
  const uint64_t events = stream->sequence;
  if (!stores && last_look == std::pair<const Timeline*, uint64_t>(&timeline, events)) return;
  runs.flush(timeline);
  if (stores) return release(VG_(get_running_tid)(), kIoRingKey);
  last_look = {&timeline, events + 1};
  timeline.write(trace::Acquired{kAnyReleaseKey});
}

void synchronise(Span bytes, bool stores, Timeline& timeline) {
  const std::optional<uint64_t> place = shared_place(bytes.begin);
  if (place && kIoRingPlaces.contains(*place)) return synchronise_with_io_ring(stores, timeline);
  if (!place && !has_threads()) return;
  for (uint64_t word = VG_ROUNDDN(bytes.begin, sizeof(uint64_t)); word < bytes.end;
       word += sizeof(uint64_t)) {
    place ? synchronise_processes(*place + word - bytes.begin, stores, timeline)
          : synchronise_privately(word, stores, timeline);
  }
}

void read_entries(Slot thread, Position position, uint64_t exit) {
  const std::span entries(access_log.entries.data(), access_log.end);
  access_log.end = entries.data();
  if (library_entry != 0 || entries.empty() || stream == nullptr) return;

  Timeline& timeline = timeline_of(thread);
  Caller caller(thread, position, exit);
  for (const auto& [address, instruction] : entries) {
    const Span bytes{address, address + instruction.width};
    const auto type = static_cast<Accessed::Type>(instruction.type);
    if (!instruction.only_synchronises && passes(filters.registered, address)) {
      // The access itself comes after what it acquires, and before what it releases.
      if (instruction.may_synchronise) synchronise(bytes, false, timeline);
      Access access{instruction.address, {}, static_cast<uint8_t>(instruction.width), type};
      for_each_registered(bytes, [&](Span part) {
        access.bytes = part;
        runs.add(access, caller, timeline);
      });
      if (type == Accessed::kLoad) continue;
    }
    if (instruction.may_synchronise) synchronise(bytes, type != Accessed::kLoad, timeline);
  }
}

}  // namespace

void start_accesses() { access_log.end = access_log.entries.data(); }

void read_log(uint64_t instruction, uint64_t stack_pointer, uint64_t exit) {
  read_entries(VG_(get_running_tid)(), {instruction, stack_pointer}, exit);
}

void settle_accesses(Slot thread) {
  const bool logged = access_log.end != access_log.entries.data() && library_entry == 0;
  const Position position = Position::of(thread);
  read_entries(thread, position, position.instruction);
  if (logged || !runs.empty() || has_threads()) settle(timeline_of(thread));
}

void report_poison(uint64_t instruction, uint64_t stack_pointer, uint64_t value) {
  if (library_entry != 0) return;
  const Slot thread = VG_(get_running_tid)();
  const Position position{instruction, stack_pointer};
  read_entries(thread, position, instruction);
  runs.flush(timeline_of(thread));
  const Stack stack = Stack::at(thread, position);
  timeline_of(thread).write(
      trace::UndefinedFieldUsed{static_cast<uint32_t>(value) - trace::kPoison}, &stack);
}

}  // namespace verbatim::observer
