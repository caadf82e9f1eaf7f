// Protection, parent, thread and XRC domains, and address handles.

#include "driver/address_handle.h"
#include "preload/verbs/operations.h"

namespace verbatim::preload {

using driver::find;
using driver::Kind;
using driver::Pd;

VERBATIM_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return pointer_or_null("alloc_pd", [=] { return &create<Pd>(device_of(context)); });
}

VERBATIM_EXPORT int ibv_dealloc_pd(ibv_pd* pd) { return destroy("dealloc_pd", Kind::kPd, pd); }

VERBATIM_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* address) {
  return pointer_or_null(
      "create_ah", [=] { return &create<driver::AddressHandle>(find<Pd>(pd), argument(address)); });
}

VERBATIM_EXPORT int ibv_destroy_ah(ibv_ah* handle) {
  return destroy("destroy_ah", Kind::kAddressHandle, handle);
}

VERBATIM_EXPORT int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* completion,
                                        ibv_grh* header, ibv_ah_attr* address) {
  return zero_or_minus_one("init_ah_from_wc", [=] {
    argument(address) =
        driver::reply_address(device_of(context).driver(), port, argument(completion), header);
  });
}

VERBATIM_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* completion, ibv_grh* header,
                                              uint8_t port) {
  return pointer_or_null("create_ah", [=] {
    Pd& domain = find<Pd>(pd);
    return &create<driver::AddressHandle>(
        domain, driver::reply_address(domain.owner().driver(), port, argument(completion), header));
  });
}

/// Every host is behind the loopback interface, whose address is all zeros and which has no VLAN.
VERBATIM_EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context* context, ibv_ah_attr* address,
                                                uint8_t mac[ETHERNET_LL_SIZE], uint16_t* vlan) {
  constexpr uint16_t kNoVlan = 0xffff;
  return -error_number("resolve_eth_l2_from_gid", [=] {
    driver::resolve_path(device_of(context).driver(), argument(address));
    std::fill_n(&argument(mac), ETHERNET_LL_SIZE, 0);
    if (vlan != nullptr) *vlan = kNoVlan;
  });
}

void add_domain_operations(verbs_context& table) {
  table.alloc_parent_domain = [](ibv_context* context,
                                 ibv_parent_domain_init_attr* parent) -> ibv_pd* {
    return pointer_or_null("alloc_parent_domain",
                           [=] { return &create<Pd>(device_of(context), argument(parent)); });
  };
  table.alloc_td = [](ibv_context* context, ibv_td_init_attr* attributes) -> ibv_td* {
    return pointer_or_null("alloc_td", [=] {
      return &create<driver::ThreadDomain>(device_of(context), argument(attributes));
    });
  };
  table.dealloc_td = [](ibv_td* domain) {
    return destroy("dealloc_td", Kind::kThreadDomain, domain);
  };
  table.open_xrcd = [](ibv_context* context, ibv_xrcd_init_attr* attributes) -> ibv_xrcd* {
    return pointer_or_null("open_xrcd", [=] {
      return &create<driver::XrcDomain>(device_of(context), argument(attributes));
    });
  };
  table.close_xrcd = [](ibv_xrcd* domain) {
    return destroy("close_xrcd", Kind::kXrcDomain, domain);
  };
}

}  // namespace verbatim::preload
