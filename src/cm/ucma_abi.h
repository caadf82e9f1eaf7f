#pragma once

#include <rdma/rdma_user_cm.h>

#include "cm/identifier.h"

/// Between our types and the structures of the kernel's rdma_cm interface.
namespace verbatim::cm::abi {

Offer offer_from(const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
/// Throws unless one of the records is a primary path in both directions.
PathRecord path_from(std::span<const std::byte> records);

/// Everything but whom the event is for.
rdma_ucm_event_resp describe(const Event& event, bool datagram);
ib_uverbs_qp_attr describe(const QpStep& step);
ib_path_rec_data describe(const PathRecord& path);

rdma_ucm_query_route_resp route_of(const Identifier& id, Guid device);
/// With `as_gids`, the addresses are those of the two ports.
rdma_ucm_query_addr_resp addresses_of(const Identifier& id, Guid device, bool as_gids);

}  // namespace verbatim::cm::abi
