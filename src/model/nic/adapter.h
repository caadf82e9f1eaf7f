#pragma once

#include <memory>
#include <numeric>
#include <random>
#include <tuple>

#include "model/nic/packet.h"

namespace verbatim::model {

/// How a QP's packets stand at the end of a stage.
struct Progress {
  uint32_t passed;
  /// Those that are ready before their turn.
  uint32_t overtakers;
};

struct alignas(32) QueuePair : Link {
  Line<Message> send_queue;
  /// A QP's requests start one at a time.
  Server unit;
  /// The link that is to point to its next packet: the newest's, unless that has gone.
  Packet** next_packet = &unfollowed;
  Packet* unfollowed = nullptr;
  Picoseconds last_completion = 0;
  /// Packets are numbered as they are made.
  uint32_t made = 0;
  std::array<Progress, kStages> stages{};
};

/// The WQEs of outstanding requests. When it is full, a new one replaces one at random.
class WqeBuffer {
 public:
  explicit WqeBuffer(uint32_t slots) : owners_(slots), free_(slots), free_count_(slots) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  void add(Message& message) {
    message.wqe_slot = LIKELY(free_count_ > 0) ? free_[--free_count_] : random_() % owners_.size();
    owners_[message.wqe_slot] = &message;
  }

  /// False if it had been replaced.
  bool remove(const Message& message) {
    if (owners_[message.wqe_slot] != &message) return false;
    free_[free_count_++] = message.wqe_slot;
    return true;
  }

 private:
  std::vector<const Message*> owners_;
  std::vector<uint32_t> free_;
  size_t free_count_;
  std::minstd_rand random_;
};

/// One NIC and its host's contexts. As an event, it is its send scheduler's next turn.
struct Adapter : Event {
  Adapter(const NicSpec& nic, Calendar& calendar);
  Adapter(const Adapter&) = delete;

  template <ContextType kType>
  TimedCache<kType>& cache() {
    return std::get<TimedCache<kType>>(caches);
  }
  void for_each_cache(auto visit) {
    std::apply([&](auto&... each) { (visit(each), ...); }, caches);
  }
  QueuePair& qp(QpId id) { return (*qps[raw(id) / kQpsInBlock])[raw(id) % kQpsInBlock]; }
  /// A region's translations share its HostContext.
  static size_t table_of(ContextType type) { return raw(std::min(type, ContextType::kMpt)); }
  std::vector<HostContext>& host(ContextType type) { return contexts[table_of(type)]; }
  /// For the driver to write to.
  HostContext& change(ContextType type, uint32_t number);
  [[gnu::always_inline]] void prefetch_contexts(const End& end) {
    cache<ContextType::kQpc>().prefetch(raw(end.qp));
    cache<ContextType::kCqc>().prefetch(raw(end.cq));
    if (end.region == kNoRegion) return;
    cache<ContextType::kMpt>().prefetch(raw(end.region));
    cache<ContextType::kMtt>().prefetch(raw(end.region));
  }
  uint32_t new_version() { return last_version += nic::Guard::kVersionStep; }

  /// Makes the context and all below it, if they are new.
  void introduce(ContextType type, uint32_t number);

  AdapterTotals totals_at(Picoseconds now, Picoseconds elapsed);
  void reset_totals(Picoseconds now);

  Server pipeline;
  Pcie pcie;
  Wire link_out;
  Wire link_in;
  /// Empty until the first atomic.
  std::vector<Server> locks;
  WqeBuffer wqes;

  /// Of QPs, CQs and regions.
  std::array<std::vector<HostContext>, 3> contexts;
  uint32_t last_version = 0;
  std::tuple<TimedCache<ContextType::kQpc>, TimedCache<ContextType::kCqc>,
             TimedCache<ContextType::kMpt>, TimedCache<ContextType::kMtt>>
      caches;
  static constexpr uint32_t kQpsInBlock = 32;
  std::vector<std::unique_ptr<std::array<QueuePair, kQpsInBlock>>> qps;

  /// The QPs that have work, in the order of their turns.
  Line<QueuePair> waiting;
  Picoseconds next_turn = 0;
  bool turn_scheduled = false;
  uint32_t packets = 0;

  AdapterTotals counts;
};

}  // namespace verbatim::model
