#pragma once

#include <rdma/ib_user_mad.h>

#include "mad/client.h"

/// Between the structures of Linux's ib_user_mad.h and ours. Bad ones throw what Linux returns.
namespace verbatim::mad {

ib_user_mad_reg_req2 widen(const ib_user_mad_reg_req& request);
Client::Options client_options(const ib_user_mad_reg_req2& request, LinkLayer link);

MadAddress destination_of(const ib_user_mad_hdr& header, const driver::Driver& driver);
/// A header with only the address filled in.
ib_user_mad_hdr header_for(const MadAddress& peer, const driver::Driver& driver);

}  // namespace verbatim::mad
