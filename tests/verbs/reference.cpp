#include "verbs/reference.h"

#include <algorithm>
#include <cstring>

#include "support/queue_pair.h"

namespace verbatim::test::reference {
namespace {

constexpr uint32_t kPsnMask = 0xff'ffff;

struct Operation {
  ibv_wc_opcode completes_as;
  unsigned right;  ///< What the responder must allow. Zero if it names no remote memory.
  bool fetches;
  bool on_uc;
};

Operation operation_of(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return {IBV_WC_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, false, true};
    case IBV_WR_RDMA_READ: return {IBV_WC_RDMA_READ, IBV_ACCESS_REMOTE_READ, true, false};
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return {IBV_WC_COMP_SWAP, IBV_ACCESS_REMOTE_ATOMIC, true, false};
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return {IBV_WC_FETCH_ADD, IBV_ACCESS_REMOTE_ATOMIC, true, false};
    case IBV_WR_ATOMIC_WRITE: return {IBV_WC_ATOMIC_WRITE, IBV_ACCESS_REMOTE_WRITE, false, false};
    case IBV_WR_LOCAL_INV: return {IBV_WC_LOCAL_INV, 0, false, true};
    case IBV_WR_BIND_MW: return {IBV_WC_BIND_MW, 0, false, true};
    default: return {IBV_WC_SEND, 0, false, true};
  }
}

bool supports(ibv_qp_type type, ibv_wr_opcode opcode) {
  if (type == IBV_QPT_UD) return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  return type == IBV_QPT_RC || operation_of(opcode).on_uc;
}

uint32_t length_of(const std::vector<ibv_sge>& sges) {
  uint32_t length = 0;
  for (const ibv_sge& sge : sges) length += sge.length;
  return length;
}

uint32_t psn_after(uint32_t psn, const Request& request) {
  return (psn + std::max(1U, (length_of(request.work.sges) + kMtu - 1) / kMtu)) & kPsnMask;
}

bool is_legal(const Qp& qp, ibv_qp_state to, int mask) {
  const ibv_qp_state from = qp.state;
  const int key = qp.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const auto takes = [&](int required, int optional) { return (mask & ~optional) == required; };
  if (to == IBV_QPS_RESET) return takes(IBV_QP_STATE, 0);
  if (to == IBV_QPS_ERR) return from != IBV_QPS_RESET && takes(IBV_QP_STATE, 0);
  if (to == from + 1 && to <= IBV_QPS_RTS) {
    return takes(required_mask(qp.type, to), to == IBV_QPS_INIT ? 0 : key);
  }
  if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
    return takes(IBV_QP_STATE, IBV_QP_EN_SQD_ASYNC_NOTIFY);
  }
  const bool resumes = to == IBV_QPS_RTS && from >= IBV_QPS_RTS && from != IBV_QPS_ERR;
  const bool stays = to == from && (to == IBV_QPS_INIT || to == IBV_QPS_SQD);
  return (resumes || stays) && takes(IBV_QP_STATE, key);
}

int enqueue(std::deque<Receive>& queue, const Receive& receive) {
  if (receive.sges.size() > kSizes.max_recv_sge) return EINVAL;
  if (queue.size() == kSizes.max_recv_wr) return ENOMEM;
  queue.push_back(receive);
  return 0;
}

template <class Item, class Matches>
Item* first_of(std::vector<Item>& items, Matches matches) {
  const auto found = std::find_if(items.begin(), items.end(), matches);
  return found == items.end() ? nullptr : &*found;
}

}  // namespace

int Model::check_access(unsigned access) {
  const bool modifies = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  return modifies && (access & IBV_ACCESS_LOCAL_WRITE) == 0 ? EINVAL : 0;
}

int Model::change_access(uint32_t rkey, unsigned access) {
  if (const int error = check_access(access)) return error;
  if (is_held(rkey)) return EBUSY;
  for (Region& region : regions) {
    if (region.rkey == rkey) region.access = access;
  }
  settle();
  return 0;
}

int Model::deregister(uint32_t rkey) {
  if (is_held(rkey)) return EBUSY;
  std::erase_if(regions, [&](const Region& region) { return region.rkey == rkey; });
  settle();
  return 0;
}

int Model::modify(Qp& qp, const ibv_qp_attr& given, int mask) {
  if (!is_legal(qp, given.qp_state, mask)) return EINVAL;
  const auto take = [&](int bit, auto field) {
    if ((mask & bit) != 0) qp.attributes.*field = given.*field;
  };
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  if ((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0) {
    events.emplace_back(IBV_EVENT_SQ_DRAINED, qp.number);
  }
  if (given.qp_state == IBV_QPS_RESET) replace(qp, qp.number);
  if (given.qp_state == IBV_QPS_ERR) enter_error(qp);
  qp.state = given.qp_state;
  settle();
  return 0;
}

void Model::replace(Qp& qp, uint32_t number) {
  qp = {qp.type, number, qp.pd, qp.uses_srq};
  settle();
}

int Model::post_send(Qp& qp, const Work& work) {
  if (qp.state < IBV_QPS_RTS || !supports(qp.type, work.wr.opcode)) return EINVAL;
  if (qp.unreported + qp.waiting.size() == kSizes.max_send_wr) return ENOMEM;
  const bool inlined = (work.wr.send_flags & IBV_SEND_INLINE) != 0;
  if (inlined ? length_of(work.sges) > kSizes.max_inline_data
              : work.sges.size() > kSizes.max_send_sge) {
    return EINVAL;
  }
  qp.waiting.push_back({work, inlined ? gather(work.sges) : Bytes(),
                        work.wr.opcode == IBV_WR_BIND_MW ? work.wr.bind_mw.bind_info.mr->rkey : 0});
  settle();
  return 0;
}

int Model::post_receive(Qp& qp, const Receive& receive) {
  if (qp.uses_srq || qp.state == IBV_QPS_RESET) return EINVAL;
  const int error = enqueue(qp.receives, receive);
  if (qp.state == IBV_QPS_ERR) enter_error(qp);
  settle();
  return error;
}

int Model::post_shared_receive(const Receive& receive) {
  const int error = enqueue(srq, receive);
  settle();
  return error;
}

void Model::settle() {
  while (std::any_of(qps.begin(), qps.end(), [&](Qp& qp) { return advance(qp); })) {
  }
}

/// Finishes the QP's oldest request, unless that has to wait.
bool Model::advance(Qp& qp) {
  if (qp.waiting.empty() || qp.state == IBV_QPS_SQD) return false;
  const Request& request = qp.waiting.front();
  const Outcome outcome = qp.state == IBV_QPS_RTS ? attempt(qp, request) : IBV_WC_WR_FLUSH_ERR;
  if (outcome == IBV_WC_RETRY_EXC_ERR && qp.attributes.timeout == 0) return false;
  if (outcome == IBV_WC_RNR_RETRY_EXC_ERR && qp.attributes.rnr_retry == 7) return false;

  const ibv_send_wr& wr = request.work.wr;
  const Operation operation = operation_of(wr.opcode);
  ++qp.unreported;
  if (outcome != IBV_WC_SUCCESS) {
    qp.sent.push_back({wr.wr_id, outcome});
    qp.unreported = 0;
    if (qp.type == IBV_QPT_RC) enter_error(qp);
    if (qp.state == IBV_QPS_RTS) qp.state = IBV_QPS_SQE;
  } else if ((wr.send_flags & IBV_SEND_SIGNALED) != 0) {
    qp.sent.push_back({wr.wr_id, outcome, operation.completes_as,
                       operation.fetches ? length_of(request.work.sges) : 0});
    qp.unreported = 0;
  }
  qp.waiting.pop_front();
  return true;
}

Model::Outcome Model::attempt(Qp& qp, const Request& request) {
  const ibv_send_wr& wr = request.work.wr;
  if (wr.opcode == IBV_WR_BIND_MW) return bind(qp, request);
  if (wr.opcode == IBV_WR_LOCAL_INV) return invalidate(qp, wr.invalidate_rkey);
  const Operation operation = operation_of(wr.opcode);
  const uint32_t length = length_of(request.work.sges);
  if (operation.right == IBV_ACCESS_REMOTE_ATOMIC && length != 8) return IBV_WC_LOC_LEN_ERR;
  if ((wr.send_flags & IBV_SEND_INLINE) == 0 &&
      !is_local(qp.pd, request.work.sges, length, operation.fetches ? IBV_ACCESS_LOCAL_WRITE : 0)) {
    return IBV_WC_LOC_PROT_ERR;
  }
  const Outcome outcome = deliver(qp, request);
  if (qp.type == IBV_QPT_RC && outcome != IBV_WC_SUCCESS) return outcome;
  // Every datagram is one packet.
  uint32_t& psn = qp.attributes.sq_psn;
  psn = qp.type == IBV_QPT_UD ? (psn + 1) & kPsnMask : psn_after(psn, request);
  return IBV_WC_SUCCESS;
}

Model::Outcome Model::bind(const Qp& qp, const Request& request) {
  const auto& [handle, rkey, info] = request.work.wr.bind_mw;
  Window& window = *first_of(windows, [mw = handle](Window& each) { return each.handle == mw; });
  const Region* region =
      first_of(regions, [&](Region& each) { return each.rkey == request.region; });
  const unsigned needed =
      IBV_ACCESS_MW_BIND | (check_access(info.mw_access_flags) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (window.region || window.pd != qp.pd || region == nullptr ||
      !region->allows(qp.pd, info.addr, info.length, needed)) {
    return IBV_WC_MW_BIND_ERR;
  }
  window = {
      {qp.pd, info.addr, info.length, info.mw_access_flags}, handle, rkey, region->rkey, qp.number};
  return IBV_WC_SUCCESS;
}

Model::Outcome Model::invalidate(const Qp& qp, uint32_t rkey) {
  Window* window = first_of(windows, [&](Window& each) { return each.rkey == rkey; });
  if (window == nullptr || window->pd != qp.pd) return IBV_WC_MW_BIND_ERR;
  window->region.reset();
  return IBV_WC_SUCCESS;
}

Model::Outcome Model::deliver(const Qp& sender, const Request& request) {
  const ibv_send_wr& wr = request.work.wr;
  const bool datagram = sender.type == IBV_QPT_UD;
  const uint32_t number = datagram ? wr.wr.ud.remote_qpn : sender.attributes.dest_qp_num;
  Qp* qp = first_of(qps, [&](Qp& each) { return each.number == number; });
  if (qp == nullptr || qp->type != sender.type || qp->state < IBV_QPS_RTR ||
      qp->state == IBV_QPS_ERR || (datagram && wr.wr.ud.remote_qkey != qp->attributes.qkey)) {
    return IBV_WC_RETRY_EXC_ERR;
  }
  if (sender.type == IBV_QPT_RC && (qp->attributes.dest_qp_num != sender.number ||
                                    qp->attributes.rq_psn != sender.attributes.sq_psn)) {
    return IBV_WC_RETRY_EXC_ERR;
  }
  if (!datagram && qp->state == IBV_QPS_RTR && !std::exchange(qp->established, true)) {
    events.emplace_back(IBV_EVENT_COMM_EST, qp->number);
  }
  const Outcome outcome =
      operation_of(wr.opcode).right != 0 ? access_memory(*qp, request) : take_send(*qp, request);
  if (outcome == IBV_WC_SUCCESS && !datagram) {
    qp->attributes.rq_psn = psn_after(sender.attributes.sq_psn, request);
  }
  return outcome;
}

Model::Outcome Model::access_memory(Qp& qp, const Request& request) {
  const ibv_send_wr& wr = request.work.wr;
  const Operation operation = operation_of(wr.opcode);
  const bool atomic =
      operation.right == IBV_ACCESS_REMOTE_ATOMIC || wr.opcode == IBV_WR_ATOMIC_WRITE;
  const Remote start = {wr.wr.rdma.remote_addr, atomic ? wr.wr.atomic.rkey : wr.wr.rdma.rkey};
  const uint32_t length = atomic ? 8 : length_of(request.work.sges);
  if ((qp.attributes.qp_access_flags & operation.right) == 0 ||
      (atomic && start.address % 8 != 0)) {
    return refuse(qp, IBV_WC_REM_INV_REQ_ERR);
  }
  if (length > 0 && !is_granted(qp, start, length, operation.right)) {
    return refuse(qp, IBV_WC_REM_ACCESS_ERR);
  }
  if (wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    const std::optional<Receive> receive = take_receive(qp);
    if (!receive) return IBV_WC_RNR_RETRY_EXC_ERR;
    qp.received.push_back({receive->id, IBV_WC_SUCCESS, IBV_WC_RECV_RDMA_WITH_IMM, length,
                           IBV_WC_WITH_IMM, wr.imm_data});
  }
  const std::vector<ibv_sge> target = {{start.address, length, 0}};
  Bytes bytes = operation.fetches || atomic ? gather(target) : payload_of(request);
  if (operation.fetches) scatter(request.work.sges, bytes);
  if (atomic) {
    const auto& [address, operand, swap, key] = wr.wr.atomic;
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    if (wr.opcode == IBV_WR_ATOMIC_WRITE) word = operand;
    if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) word += operand;
    if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP && word == operand) word = swap;
    std::memcpy(bytes.data(), &word, sizeof word);
  }
  scatter(target, bytes);
  return IBV_WC_SUCCESS;
}

Model::Outcome Model::take_send(Qp& qp, const Request& request) {
  const ibv_send_wr& wr = request.work.wr;
  Window* window = nullptr;
  if (wr.opcode == IBV_WR_SEND_WITH_INV) {
    window = first_of(windows, [&](Window& each) { return each.rkey == wr.invalidate_rkey; });
    if (window == nullptr || window->qp != qp.number) return refuse(qp, IBV_WC_REM_ACCESS_ERR);
  }
  const std::optional<Receive> receive = take_receive(qp);
  if (!receive) return IBV_WC_RNR_RETRY_EXC_ERR;

  const uint32_t header = qp.type == IBV_QPT_UD ? kGrhBytes : 0;
  const uint32_t length = header + length_of(request.work.sges);
  const bool writable =
      is_local(qp.uses_srq ? srq_pd : qp.pd, receive->sges, length, IBV_ACCESS_LOCAL_WRITE);
  if (!writable || length_of(receive->sges) < length) {
    qp.received.push_back({receive->id, writable ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR});
    enter_error(qp);
    return writable ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
  }
  Bytes bytes = payload_of(request);
  bytes.insert(bytes.begin(), header, 0);
  scatter(receive->sges, bytes, header);
  Completion& completion =
      qp.received.emplace_back(Completion{receive->id, IBV_WC_SUCCESS, IBV_WC_RECV, length});
  if (wr.opcode != IBV_WR_SEND) {
    completion.flags = window != nullptr ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
    completion.immediate = wr.imm_data;
  }
  if (window != nullptr) window->region.reset();
  return IBV_WC_SUCCESS;
}

Model::Outcome Model::refuse(Qp& qp, Outcome outcome) {
  if (qp.type != IBV_QPT_RC) return outcome;
  events.emplace_back(
      outcome == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR, qp.number);
  enter_error(qp);
  return outcome;
}

std::optional<Receive> Model::take_receive(Qp& qp) {
  std::deque<Receive>& queue = qp.uses_srq ? srq : qp.receives;
  if (queue.empty()) return std::nullopt;
  Receive receive = queue.front();
  queue.pop_front();
  if (qp.uses_srq && srq.size() < srq_limit) {
    srq_limit = 0;
    events.emplace_back(IBV_EVENT_SRQ_LIMIT_REACHED, 0);
  }
  return receive;
}

void Model::enter_error(Qp& qp) {
  if (std::exchange(qp.state, IBV_QPS_ERR) != IBV_QPS_ERR && qp.uses_srq) {
    events.emplace_back(IBV_EVENT_QP_LAST_WQE_REACHED, qp.number);
  }
  for (const Receive& receive : qp.receives) {
    qp.received.push_back({receive.id, IBV_WC_WR_FLUSH_ERR});
  }
  qp.receives.clear();
}

/// Whether the part of a list that holds its first `bytes` may be used.
bool Model::is_local(const ibv_pd* pd, const std::vector<ibv_sge>& sges, uint64_t bytes,
                     unsigned rights) const {
  for (const ibv_sge& sge : sges) {
    const uint64_t used = std::min<uint64_t>(sge.length, bytes);
    bytes -= used;
    const auto covers = [&](const Region& region) {
      return region.lkey == sge.lkey && region.allows(pd, sge.addr, used, rights);
    };
    if (used > 0 && std::none_of(regions.begin(), regions.end(), covers)) return false;
  }
  return true;
}

bool Model::is_granted(const Qp& qp, Remote start, uint64_t bytes, unsigned right) const {
  const auto grants = [&](const auto& each) {
    return each.rkey == start.rkey && each.allows(qp.pd, start.address, bytes, right);
  };
  return std::any_of(regions.begin(), regions.end(), grants) ||
         std::any_of(windows.begin(), windows.end(), [&](const Window& window) {
           return window.region && window.qp == qp.number && grants(window);
         });
}

bool Model::is_held(uint32_t rkey) const {
  return std::any_of(windows.begin(), windows.end(),
                     [&](const Window& window) { return window.region == rkey; });
}

Bytes Model::gather(const std::vector<ibv_sge>& sges) const {
  Bytes bytes;
  for (const ibv_sge& sge : sges) {
    for (uint32_t i = 0; i < sge.length; ++i) bytes.push_back(memory.at(sge.addr + i - base));
  }
  return bytes;
}

Bytes Model::payload_of(const Request& request) const {
  const bool inlined = (request.work.wr.send_flags & IBV_SEND_INLINE) != 0;
  return inlined ? request.inlined : gather(request.work.sges);
}

void Model::scatter(const std::vector<ibv_sge>& sges, const Bytes& bytes, size_t skip) {
  size_t done = 0;
  for (const ibv_sge& sge : sges) {
    for (uint32_t i = 0; i < sge.length && done < bytes.size(); ++i, ++done) {
      if (done < skip) unspecified.push_back(sge.addr + i);
      memory.at(sge.addr + i - base) = bytes[done];
    }
  }
}

}  // namespace verbatim::test::reference
