// Each access is put to the rules, then learns from what it reads, and then leaves its own trace.

#include "check/analyser.h"
#include "check/rules/rules.h"

namespace verbatim::check {
namespace {

/// Whoever reads what a request wrote comes after that request.
void learn_from_requests(const Cell& cell, Clock& reader) {
  for (const Mark& mark : cell.marks) {
    if (mark.changes_target()) reader.join(mark.request->clock);
  }
}

template <class Access>
void check_rules(Ledger& ledger, const Process& process, const Access& access, Cell& cell) {
  cell.drop_void_marks();
  rules::check_buffers(ledger, access, cell);
  rules::check_publication(ledger, access, cell);
  rules::check_overlaps(ledger, access, cell);
  rules::check_fences(ledger, access, cell);
  if (!process.device.global_atomics) rules::check_atomics(ledger, access, cell);
}

}  // namespace

void Analyser::on(const Actor& actor, const trace::Accessed& event) {
  Ledger& ledger = world_.ledger;
  Thread& thread = actor.thread;
  const Range whole{event.address, event.length};
  const bool loads = event.type != trace::Accessed::kStore;
  Clock learnt;
  bool news = false;
  actor.process.shadow.visit(whole, [&](Range bytes, const Cell& cell) {
    if (!loads) return;
    rules::recognise_polling(ledger, {actor, event, bytes}, cell);
    for (const Mark& mark : cell.marks) {
      news |= mark.changes_target() && !thread.clock.covers(mark.request->posted);
    }
    learn_from_requests(cell, learnt);
  });
  if (loads) rules::recognise_polling(ledger, {actor, event, whole}, {});
  const uint64_t activity = thread.activity + (news ? 1 : 0);

  actor.process.shadow.update(whole, [&](Range bytes, Cell& cell) {
    const rules::CpuAccess access{actor, event, bytes};
    check_rules(ledger, actor.process, access, cell);

    const Touch touch{actor.id,         thread.now,         actor.origin, activity,
                      access.is_word(), access.is_tested(), news,         event.instruction};
    cell.written_since_load = false;
    if (access.stores()) {
      cell.store = touch;
      cell.load.reset();
      std::erase_if(cell.marks, [](const Mark& mark) { return mark.role == Mark::kWritten; });
      for (Mark& mark : cell.marks) mark.rival.reset();
    } else {
      cell.load = touch;
    }
  });
  thread.clock.join(learnt);
  thread.activity = activity;
  if (event.type != trace::Accessed::kLoad) rules::check_store_after_fork(ledger, actor, whole);
}

void Analyser::access(Process& process, Range whole, const Mark& model) {
  if (model.region && model.region->is.device_memory) return;
  const auto check = [&](Range bytes, Cell& cell) {
    Mark mark = model;
    check_rules(world_.ledger, process, rules::NicAccess{mark, bytes}, cell);
    return mark;
  };
  // Inline data has been copied already, and need not be registered.
  if (!model.region) {
    return process.shadow.visit(whole, [&](Range bytes, Cell copy) { check(bytes, copy); });
  }

  Clock learnt;
  process.shadow.update(whole, [&](Range bytes, Cell& cell) {
    Mark mark = check(bytes, cell);
    if (mark.role == Mark::kRead || mark.role == Mark::kUpdated) {
      learn_from_requests(cell, learnt);
      if (cell.store) world_.timeline.hand_over(cell.store->thread, cell.store->epoch, learnt);
    }
    cell.add(std::move(mark));
  });
  model.request->clock.join(learnt);
  if (model.role == Mark::kUpdated && model.region->is.file != 0)
    update_file(process, whole, model);
}

/// Another process may have registered the same word, perhaps with another adapter.
void Analyser::update_file(const Process& process, Range bytes, Mark atomic) {
  const trace::Registered& region = atomic.region->is;
  const Range in_file{bytes.start - region.address + region.file_offset, bytes.length};
  world_.files[region.file].update(in_file, [&](Range /*part*/, Cell& cell) {
    if (!process.device.global_atomics) rules::check_atomics(world_.ledger, {atomic, bytes}, cell);
    learn_from_requests(cell, atomic.request->clock);
    cell.add(atomic);
  });
}

void Analyser::on(const Actor& actor, const trace::PagesLost& event) {
  const Range pages{event.address, event.length};
  actor.process.shadow.erase(pages);
  actor.process.for_each_region(pages, [&](Region& region) {
    if (region.allows(IBV_ACCESS_ON_DEMAND)) return;
    region.lost.update(pages & region.bytes(), [&](Range /*part*/, auto& loss) {
      if (!loss) loss = {event.cause, actor.origin};
    });
  });
}

}  // namespace verbatim::check
