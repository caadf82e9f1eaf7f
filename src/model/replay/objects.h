#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "model/nic/model.h"
#include "model/replay/index.h"
#include "model/replay/scenario.h"
#include "model/replay/tally.h"
#include "trace/event.h"

namespace verbatim::model::replay {

/// The processes, queues and regions of a trace, and the contexts that stand for them in the model.
///
/// An object gets its context when traffic first needs it. One that was not recorded is made up, in
/// a process with the pid kUnrecorded. The remedies that fold objects together act here.
class Objects {
 public:
  static constexpr trace::Pid kUnrecorded{};
  static constexpr AdapterId kNoAdapter{kMaxAdapters};

  /// How far a QP's sender has got: a request, and all before it.
  struct Progress {
    QpNumber qp;
    trace::Slot slot;
  };

  struct ReceiveQueue {
    struct Entry {
      ibv_sge sge;
      trace::Slot slot;
      bool last;
    };
    /// A message, and the last that its sender had received.
    struct Message {
      Progress self;
      Progress answers;
    };

    std::deque<Entry> posted;
    std::deque<Message> unpolled;
  };

  struct Cq {
    trace::StackId created;
    std::optional<CqId> id;
  };

  /// A QP's end of its own requests, and of its peer's, before they have a buffer.
  struct QpContexts {
    End sending;
    End receiving;
  };

  struct Process {
    trace::Pid pid;
    uint32_t host = 0;
    bool ours = false;
    bool observed = false;
    /// Once it has had traffic.
    std::optional<AdapterId> adapter;
    std::unordered_map<trace::ObjectId, Cq> cqs;
    Index<trace::ObjectId, ReceiveQueue> receive_queues;
    /// Speaks for a QP that only sends.
    Progress received{};
    /// For the remedies. The QPs are by the process at their other end.
    std::map<std::pair<trace::Pid, Transport>, std::deque<QpContexts>> shared_qps;
    std::optional<RegionId> pool;
    /// Setting up and tearing down are left out. So a change is made only once its process, having
    /// had traffic, goes on to post or to register.
    std::vector<std::pair<trace::ThreadId, Change>> pending;
    bool has_deregistered = false;
  };

  struct Qp {
    Process* process;
    trace::QpCreated is;
    trace::StackId created;
    QpNumber peer;
    std::optional<QpContexts> contexts;
    /// Its requests from `retired` up to `posted` count as outstanding for `poster`.
    trace::Slot retired, posted;
    trace::ThreadId poster;
    Progress received;
  };

  struct Region {
    Process* process;
    trace::Registered is;
    trace::StackId registered;
    bool pooled;
    uint8_t page_shift;
    /// Once it has had traffic. A pooled one's is that of its pool.
    RegionId id = kNoRegion;
    AdapterId adapter = kNoAdapter;

    bool has_own_id() const { return id != kNoRegion && !pooled; }
    uint64_t address_of(uint64_t iova) const { return is.address + (iova - is.iova); }
  };

  /// `tally` may be null.
  Objects(const Scenario& scenario, NicModel& model, Tally* tally)
      : scenario_(scenario), model_(model), tally_(tally) {}

  Process& process(trace::Pid pid);
  /// Its ids are free at once, so the model must have finished with them.
  void remove(const Process& process);

  void add(Process& owner, const trace::QpCreated& created, trace::StackId site);
  Qp* find(QpNumber number);
  /// Made up if need be. `target` is zero for the QP that `qp` is connected to.
  Qp& peer_of(const Qp& qp, QpNumber target = {});
  void remove(QpNumber number) { qps_.erase(number); }

  void add(Process& owner, const trace::Registered& registered, trace::StackId site);
  Region* find(RKey key);
  Region* find(LKey key);
  /// For a window too, which stands in for its region.
  Region& find_or_invent(RKey key, Process& owner);
  void remove(const Region& region);

  /// How many objects have been made up. Nothing tells when they go, so the caller has to forget.
  size_t invented() const { return invented_; }
  void forget_invented();

  /// For a request that goes to or comes from `other`.
  const QpContexts& contexts_of(Qp& qp, const Qp& other);
  void set_buffer(End& end, Region& region, uint64_t address);
  /// One that has had no traffic, or is pooled, gets a context only for this.
  RegionId id_to_clear(const Region& region);
  /// The model has cleared the context, which has no object any more.
  void release(AdapterId adapter, ContextType type, uint32_t number);

  /// Whose it is, or was last.
  trace::Pid user_of(AdapterId adapter) const { return adapters_[raw(adapter)].user; }

 private:
  /// Hands out the lowest numbers that it can, as a driver does.
  class Numbers {
   public:
    uint32_t take(trace::Pid owner);
    void release(uint32_t number);
    void release_all(trace::Pid owner);

   private:
    std::vector<std::optional<trace::Pid>> owners_;
    std::vector<uint32_t> free_;
  };

  struct Adapter {
    trace::Pid user;
    /// By ContextType, as far as kMpt.
    std::array<Numbers, 3> numbers;
  };

  AdapterId adapter_of(Process& process);
  uint32_t take(Process& process, ContextType type);
  Region& put(Process& owner, const trace::Registered& registered, trace::StackId site,
              bool pooled);
  bool give_id(Region& region, AdapterId adapter);
  RegionId new_id(const Region& region);
  Qp& invent(QpNumber key, QpNumber number);
  Region& invent(RKey key, Process& owner);
  CqId id_of(Process& process, trace::ObjectId cq);
  QpContexts make_contexts(Qp& qp);
  QpContexts shared_contexts(Qp& qp, const Qp& other);

  const Scenario& scenario_;
  NicModel& model_;
  Tally* tally_;
  Index<trace::Pid, Process> processes_;
  Index<QpNumber, Qp> qps_;
  Index<RKey, Region> regions_;
  Index<LKey, Region*> by_lkey_;
  std::vector<Adapter> adapters_;
  Numbers adapter_numbers_;
  std::map<uint32_t, AdapterId> hosts_;
  size_t invented_ = 0;
};

}  // namespace verbatim::model::replay
