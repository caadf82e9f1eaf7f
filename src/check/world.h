#pragma once

#include <set>

#include "check/recent.h"
#include "check/shadow.h"
#include "check/timeline.h"

namespace verbatim::check {

/// Events that the program has taken from a CQ, a QP or an SRQ.
struct TakenEvents {
  int64_t unacknowledged = 0;
  Origin taken;
  trace::ThreadId taker{};
  /// A call that is waiting for them.
  std::optional<Origin> destroying;
};

struct ReceiveQueue {
  std::unordered_map<trace::Slot, RequestPtr> posted;
  std::shared_ptr<uint64_t> longest_message = std::make_shared<uint64_t>();
};

struct Wait {
  std::set<trace::ObjectId> channels;
  Origin origin;
  /// In poll() or the like, which may have a timeout and other things to wait for.
  bool on_descriptor = false;
  /// Its thread has ended: with its process, or because it was cancelled.
  bool abandoned = false;
};

struct Process {
  trace::Pid pid;
  RunId run{};
  bool observed = false;
  trace::DeviceOpened device{};

  Shadow shadow;
  /// By address. None is longer than `longest_region`.
  std::multimap<uint64_t, std::shared_ptr<Region>> regions;
  uint64_t longest_region = 0;

  std::set<QpNumber> qps;
  std::unordered_map<trace::ObjectId, Cq> cqs;
  std::unordered_map<trace::ObjectId, ReceiveQueue> receives;
  std::unordered_map<trace::ObjectId, TakenEvents> events;
  std::unordered_map<trace::ThreadId, Wait> waits;
  Recent<uint64_t, Origin, 1024> transactions;
  RequestPtr last_failed;

  bool fork_protected = false;
  uint64_t forks = 0;
  Origin last_fork;

  template <class Visit>
  void for_each_region(Range range, const Visit& visit) const {
    for (auto entry = regions.lower_bound(range.start - std::min(range.start, longest_region));
         entry != regions.end() && entry->first < range.end(); ++entry) {
      if (entry->second->bytes().overlaps(range)) visit(*entry->second);
    }
  }
};

/// A key that once worked.
struct EndedKey {
  Origin ended;
  bool window;
};

/// All that the analyser knows of a fabric.
struct World {
  Timeline timeline;
  Ledger ledger;
  std::unordered_map<trace::Pid, Process> processes;
  std::unordered_map<QpNumber, std::shared_ptr<Qp>> qps;
  std::unordered_map<LKey, std::shared_ptr<Region>> by_lkey;
  std::unordered_map<RKey, std::shared_ptr<Region>> by_rkey;
  /// The last atomics on files that several processes may map.
  std::unordered_map<uint64_t, Shadow> files;
  Recent<uint32_t, EndedKey, 1 << 16> ended_keys;
  Recent<RKey, Origin, 1 << 14> windows;

  Qp* find(QpNumber number) const { return value_at(qps, number).get(); }
  std::shared_ptr<Region> find(LKey key) const { return value_at(by_lkey, key); }
  std::shared_ptr<Region> find(RKey key) const { return value_at(by_rkey, key); }
  Process& owner_of(const Qp& qp) { return processes.at(qp.created.process); }

  Cq* cq_of(const Qp& qp, bool receives) {
    auto& cqs = owner_of(qp).cqs;
    const auto cq = cqs.find(receives ? qp.is.receive_cq : qp.is.send_cq);
    return cq != cqs.end() ? &cq->second : nullptr;
  }

  RequestPtr send(QpNumber number, trace::Slot slot) const {
    const Qp* qp = find(number);
    return qp != nullptr ? qp->find(slot) : nullptr;
  }
  RequestPtr receive(QpNumber number, trace::Slot slot) {
    const Qp* qp = find(number);
    return qp != nullptr ? value_at(owner_of(*qp).receives[qp->is.receive_queue].posted, slot)
                         : nullptr;
  }

 private:
  template <class Map>
  static typename Map::mapped_type value_at(const Map& map, typename Map::key_type key) {
    const auto found = map.find(key);
    return found != map.end() ? found->second : nullptr;
  }
};

/// The thread that an event came from.
struct Actor {
  Process& process;
  trace::ThreadId id;
  Thread& thread;
  Origin origin;
};

}  // namespace verbatim::check
