#pragma once

#include "driver/address_handle.h"
#include "nic/queues/work_request.h"

/// Fills in the part of a request that depends on its opcode.
namespace verbatim::driver {

/// Returns false if it names no window, or a range in no region.
inline bool describe_bind(nic::WorkRequest& request, const ibv_mw* window,
                          nic::MemoryKind window_kind, RKey new_key,
                          const ibv_mw_bind_info& binding) {
  if (window == nullptr || (binding.mr == nullptr && binding.length != 0)) return false;
  request.rkey = new_key;
  request.remote = RemoteAddress{binding.addr};
  request.binding = {RKey{window->rkey}, RKey{binding.mr != nullptr ? binding.mr->rkey : 0},
                     binding.mw_access_flags, window_kind, binding.length};
  return true;
}

/// Returns false if it names no address handle.
inline bool describe_datagram(nic::WorkRequest& request, const ibv_ah* address, QpNumber qp,
                              QKey qkey) {
  if (address == nullptr) return false;
  request.path = static_cast<const AddressHandle*>(address)->path();
  request.target = QpNumber{raw(qp) & kLow24Bits};
  request.qkey = qkey;
  return true;
}

/// Returns false if the request lacks an object that it needs.
inline bool describe_operands(nic::WorkRequest& request, const ibv_send_wr& wr, bool datagram,
                              nic::MemoryKind window_kind) {
  request.immediate = wr.imm_data;
  if (datagram) {
    return describe_datagram(request, wr.wr.ud.ah, QpNumber{wr.wr.ud.remote_qpn},
                             QKey{wr.wr.ud.remote_qkey});
  }
  request.target = QpNumber{wr.qp_type.xrc.remote_srqn};
  request.remote = RemoteAddress{wr.wr.rdma.remote_addr};
  request.rkey = RKey{wr.wr.rdma.rkey};
  if (is_in(request.opcode, kAtomics)) {
    request.rkey = RKey{wr.wr.atomic.rkey};
    request.operand = wr.wr.atomic.compare_add;
    request.swap = wr.wr.atomic.swap;
  }
  return request.opcode != Opcode::kBindWindow ||
         describe_bind(request, wr.bind_mw.mw, window_kind, RKey{wr.bind_mw.rkey},
                       wr.bind_mw.bind_info);
}

}  // namespace verbatim::driver
