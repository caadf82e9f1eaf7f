// SPDX-License-Identifier: GPL-2.0-or-later
#include "accesses.h"

#include <bit>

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

void read_entries(Slot thread, Position position, uint64_t exit) {
  const std::span entries(access_log.entries.data(), access_log.end);
  access_log.end = entries.data();
  if (library_entry != 0 || entries.empty() || stream == nullptr) return;

  Timeline& timeline = timeline_of(thread);
  Caller caller(thread, position, exit);
  const bool threaded = has_threads();
  for (const auto& [address, instruction] : entries) {
    const auto synchronise = [&, address = address](bool stores) {
      if (const auto place = shared_place(address)) {
        synchronise_processes(*place, stores, timeline);
      } else if (threaded) {
        synchronise_privately(address, stores, timeline);
      }
    };
    const auto type = static_cast<Accessed::Type>(instruction.type);
    if (!instruction.only_synchronises && passes(filters.registered, address)) {
      // The access itself comes after what it acquires, and before what it releases.
      if (instruction.may_synchronise) synchronise(false);
      Access access{instruction.address, {}, static_cast<uint8_t>(instruction.width), type};
      for_each_registered({address, address + instruction.width}, [&](Span part) {
        access.bytes = part;
        runs.add(access, caller, timeline);
      });
      if (type == Accessed::kLoad) continue;
    }
    if (instruction.may_synchronise) synchronise(type != Accessed::kLoad);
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
