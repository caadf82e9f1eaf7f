#pragma once

#include <array>
#include <deque>
#include <optional>

#include "support/work.h"

/// A reference model of the device: plain data, one thread, no time, and no code from src/.
///
/// Each verb returns its errno and then lets every request go as far as it can. A QP gives up on
/// its first failed attempt or else never: its timeout is 1 or 0, and its rnr_retry 0 or 7.
/// Whoever drives it polls all completions after each verb.
namespace verbatim::test::reference {

inline constexpr ibv_qp_cap kSizes = {8, 8, 2, 2, 64};
inline constexpr uint32_t kMtu = 256;

/// The fields that the specification defines for this status and opcode. The others are zero.
struct Completion {
  uint64_t id = 0;
  ibv_wc_status status = IBV_WC_SUCCESS;
  int opcode = 0;
  uint32_t bytes = 0;
  unsigned flags = 0;
  uint32_t immediate = 0;

  bool operator==(const Completion&) const = default;
};

/// An event's type, and the number of its QP, or zero for the SRQ.
using Event = std::pair<ibv_event_type, uint32_t>;

struct Grant {
  const ibv_pd* pd;
  uint64_t start;
  uint64_t length;
  unsigned access;

  bool allows(const ibv_pd* from, uint64_t address, uint64_t bytes, unsigned rights) const {
    return from == pd && (access & rights) == rights && address >= start &&
           address + bytes <= start + length;
  }
};

struct Region : Grant {
  uint32_t lkey;
  uint32_t rkey;
};

/// Of type 2.
struct Window : Grant {
  const ibv_mw* handle;
  uint32_t rkey;
  std::optional<uint32_t> region;  ///< The rkey of the one that it is bound to.
  uint32_t qp = 0;                 ///< That bound it last.
};

struct Receive {
  uint64_t id;
  std::vector<ibv_sge> sges;
};

struct Request {
  Work work;
  Bytes inlined;
  uint32_t region = 0;  ///< For a bind, the region's rkey at the time of posting.
};

struct Qp {
  ibv_qp_type type;
  uint32_t number;
  const ibv_pd* pd;
  bool uses_srq;

  ibv_qp_state state = IBV_QPS_RESET;
  ibv_qp_attr attributes{};
  bool established = false;
  std::deque<Request> waiting;
  /// Requests that are done, but hold their slots until a later one completes.
  uint32_t unreported = 0;
  std::deque<Receive> receives;

  std::vector<Completion> sent;
  std::vector<Completion> received;
};

class Model {
 public:
  static int check_access(unsigned access);
  int change_access(uint32_t rkey, unsigned access);
  int deregister(uint32_t rkey);
  int modify(Qp& qp, const ibv_qp_attr& given, int mask);
  /// Puts a new QP in the place of one that is destroyed.
  void replace(Qp& qp, uint32_t number);
  int post_send(Qp& qp, const Work& work);
  int post_receive(Qp& qp, const Receive& receive);
  int post_shared_receive(const Receive& receive);

  uint64_t base = 0;  ///< The address of `memory`.
  Bytes memory;
  /// Addresses of room for a global header, whose contents are not modelled.
  std::vector<uint64_t> unspecified;
  std::vector<Region> regions;
  std::vector<Window> windows;
  std::vector<Qp> qps;
  const ibv_pd* srq_pd = nullptr;
  std::deque<Receive> srq;
  uint32_t srq_limit = 0;
  std::vector<Event> events;

 private:
  /// A request's status as a reliable requester would see it. Running out of retries stands for
  /// an attempt that got an RNR NAK, or no answer.
  using Outcome = ibv_wc_status;

  void settle();
  bool advance(Qp& qp);
  Outcome attempt(Qp& qp, const Request& request);
  Outcome bind(const Qp& qp, const Request& request);
  Outcome invalidate(const Qp& qp, uint32_t rkey);
  Outcome deliver(const Qp& sender, const Request& request);
  Outcome access_memory(Qp& qp, const Request& request);
  Outcome take_send(Qp& qp, const Request& request);
  Outcome refuse(Qp& qp, Outcome outcome);
  std::optional<Receive> take_receive(Qp& qp);
  void enter_error(Qp& qp);

  bool is_local(const ibv_pd* pd, const std::vector<ibv_sge>& sges, uint64_t bytes,
                unsigned rights) const;
  bool is_granted(const Qp& qp, Remote start, uint64_t bytes, unsigned right) const;
  bool is_held(uint32_t rkey) const;
  Bytes gather(const std::vector<ibv_sge>& sges) const;
  Bytes payload_of(const Request& request) const;
  void scatter(const std::vector<ibv_sge>& sges, const Bytes& bytes, size_t skip = 0);
};

}  // namespace verbatim::test::reference
