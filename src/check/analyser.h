#pragma once

#include "check/world.h"

namespace verbatim::check {

/// Finds what a fabric's programs rely on and the specification does not promise. It is handed
/// events in the stream's order, does no I/O, and keeps state of bounded size.
class Analyser {
 public:
  /// Runs of bytes with one history, over all processes. Beyond them the past is forgotten.
  static constexpr size_t kMaxCells = 1 << 17;

  Analyser() = default;
  Analyser(const Analyser&) = delete;
  ~Analyser();

  void handle(const trace::Event& event);
  /// Treats a command's processes as ended, including any that run on.
  void conclude(RunId run);
  std::vector<Finding> take_findings(const Ledger::Resolve& resolve) {
    return world_.ledger.take(resolve);
  }

  /// With events missing, nothing more can be concluded.
  bool has_lost_events() const { return lost_events_; }
  size_t cells() const;

 private:
  // analyser.cpp: processes, threads and objects.
  void on(const Actor& actor, const trace::ProcessObserved& event);
  void on(const Actor& actor, const trace::Released& event);
  void on(const Actor& actor, const trace::Acquired& event);
  void on(const Actor& actor, const trace::Forking& event);
  void on(const Actor& actor, const trace::ForkProtected& event);
  void on(const Actor& actor, const trace::DeviceOpened& event);
  void on(const Actor& actor, const trace::Registered& event);
  void on(const Actor& actor, const trace::Deregistered& event);
  void on(const Actor& actor, const trace::CqCreated& event);
  void on(const Actor& actor, const trace::QpCreated& event);
  void on(const Actor& actor, const trace::QpModified& event);
  void on(const Actor& actor, const trace::QpDestroyed& event);
  void on(const Actor& actor, const trace::Destroying& event);
  void on(const Actor& actor, const trace::MadSent& event);
  void on(const Actor& actor, const trace::UndefinedFieldUsed& event);
  void forget_region(Process& process, const Region& region);
  void forget_qp(Process& process, QpNumber number, Epoch when);
  void end_thread(trace::Pid pid, trace::ThreadId thread);
  void end_process(trace::Pid pid);
  void bound_shadow();

  // requests.cpp: from the post to the poll.
  void on(const Actor& actor, const trace::SendPosted& event);
  void on(const Actor& actor, const trace::ReceivePosted& event);
  void on(const Actor& actor, const trace::PostRefused& event);
  void on(const Actor& actor, const trace::Arrived& event);
  void on(const Actor& actor, const trace::Refused& event);
  void on(const Actor& actor, const trace::Completed& event);
  void on(const Actor& actor, const trace::CqOverrun& event);
  void on(const Actor& actor, const trace::Polled& event);
  RequestPtr new_request(const Actor& actor, trace::ObjectId queue);
  void claim_buffers(Process& process, const RequestPtr& request);
  static void drop_receives(Process& process, trace::ObjectId queue, Epoch when);
  void drop_requests(Process& process, Qp& qp, Epoch when);

  // other_machines.cpp: what can be known of peers beyond the fabric.
  RequestPtr imagine_request(const trace::Arrived& event);
  /// Something has happened that may tell a program that its requests have arrived.
  void hear_from_elsewhere();
  void forget_imagined_peer(Qp& responder, Epoch when);

  // accesses.cpp: memory, as the CPU and the adapter touch it.
  void on(const Actor& actor, const trace::Accessed& event);
  void on(const Actor& actor, const trace::PagesLost& event);
  void access(Process& process, Range bytes, const Mark& mark);
  void update_file(const Process& process, Range bytes, Mark atomic);

  // notifications.cpp: completion channels and asynchronous events.
  void on(const Actor& actor, const trace::Armed& event);
  void on(const Actor& actor, const trace::AwaitingEvent& event);
  void on(const Actor& actor, const trace::Sleeping& event);
  void on(const Actor& actor, const trace::Woken& event);
  void on(const Actor& actor, const trace::EventTaken& event);
  void on(const Actor& actor, const trace::EventsAcknowledged& event);
  static void add_completion(Cq& cq);
  void end_timed_out_sleep(const Actor& actor);
  void take_completion(const Actor& actor, trace::ObjectId cq);

  World world_;
  /// Of the event in hand.
  std::span<const ibv_sge> sges_;
  /// For each QP, the request whose completion was announced last.
  std::unordered_map<QpNumber, std::weak_ptr<Request>> completing_;
  /// QPs that have posted to other machines since anything was last heard.
  std::set<std::shared_ptr<Qp>> awaiting_news_;
  uint64_t events_ = 0;
  bool lost_events_ = false;
};

}  // namespace verbatim::check
