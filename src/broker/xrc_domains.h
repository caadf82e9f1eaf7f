#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "fabric/protocol.h"
#include "nic/contexts/host_memory.h"

namespace verbatim::broker {

/// The XRC domains that a host's processes share by opening the same file.
class XrcDomains {
 public:
  explicit XrcDomains(nic::HostMemory& memory) : memory_(memory) {}

  uint32_t open(fabric::HostId host, fabric::ProcessId process, const fabric::OpenDomain& request,
                os::Fd file) {
    // Whoever has seen a process die may ask before we have read of its death.
    if (const auto found = domains_.find({host, request.file}); found != domains_.end()) {
      const auto lives = [&](fabric::ProcessId user) {
        return memory_.processes[user].liveness.alive();
      };
      if (std::ranges::none_of(found->second.users, lives)) domains_.erase(found);
    }
    const bool exists = domains_.contains({host, request.file});
    require(exists || request.create, "the file has no XRC domain", EAGAIN);
    require(!exists || !request.exclusive, "the XRC domain exists");
    Domain& domain = domains_[{host, request.file}];
    if (!exists) domain = {memory_.new_serial(), std::move(file), {}};
    domain.users.insert(process);
    return domain.id;
  }

  void close(fabric::HostId host, fabric::ProcessId process, os::FileId file) {
    const auto found = domains_.find({host, file});
    if (found == domains_.end()) return;
    found->second.users.extract(process);
    if (found->second.users.empty()) domains_.erase(found);
  }

  void close_all(fabric::ProcessId process) {
    for (auto& [key, domain] : domains_) domain.users.erase(process);
    std::erase_if(domains_, [](const auto& entry) { return entry.second.users.empty(); });
  }

 private:
  struct Domain {
    uint32_t id;
    os::Fd file;
    std::multiset<fabric::ProcessId> users;
  };

  nic::HostMemory& memory_;
  std::map<std::pair<fabric::HostId, os::FileId>, Domain> domains_;
};

}  // namespace verbatim::broker
