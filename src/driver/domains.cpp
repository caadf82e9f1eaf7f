#include "driver/domains.h"

namespace verbatim::driver {

Pd::Pd(DeviceContext& device)
    : ibv_pd{&device.context, 0}, Object(kKind, &device), id_{driver().memory().new_serial()} {
  handle = raw(subject());
}

/// Queues must lie in memory that peers can map, so the caller's allocator is never asked for any.
Pd::Pd(DeviceContext& device, const ibv_parent_domain_init_attr& parent) : Pd(device) {
  constexpr uint32_t kKnown =
      IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
  require((parent.comp_mask & ~kKnown) == 0, "comp_mask has unknown bits");
  id_ = depend_on(find<Pd>(parent.pd)).id();
  is_parent_ = true;
  if (parent.td != nullptr) depend_on(find<ThreadDomain>(parent.td));
}

ThreadDomain::ThreadDomain(DeviceContext& device, const ibv_td_init_attr& attributes)
    : ibv_td{&device.context}, Object(kKind, &device) {
  require(attributes.comp_mask == 0, "comp_mask has unknown bits");
}

XrcDomain::XrcDomain(DeviceContext& device, const ibv_xrcd_init_attr& attributes)
    : ibv_xrcd{&device.context}, Object(kKind, &device) {
  require(attributes.comp_mask < IBV_XRCD_INIT_ATTR_RESERVED, "comp_mask has unknown bits",
          EOPNOTSUPP);
  require(attributes.comp_mask == (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS),
          "comp_mask must name both fd and oflags");
  const bool create = (attributes.oflags & O_CREAT) != 0;
  if (attributes.fd == -1) {
    require(create, "a domain without a file needs O_CREAT");
    id_ = nic::DomainId{driver().memory().new_serial()};
    return;
  }
  const os::FileId file = os::FileId::of(attributes.fd);
  require(file != os::FileId{}, "fd is not open", EBADF);
  const fabric::OpenDomain request{file, create, (attributes.oflags & O_EXCL) != 0};
  // The broker holds the file, so that its inode cannot come to name another.
  id_ = nic::DomainId{driver().broker().ask(request, attributes.fd).reply.domain};
  file_ = file;
}

XrcDomain::~XrcDomain() {
  try {
    // This waits, or another process's exclusive create could find the domain still there.
    if (file_) driver().broker().ask(fabric::CloseDomain{*file_});
  } catch (const std::exception&) {
    // The domain has gone with the broker.
  }
}

}  // namespace verbatim::driver
