#pragma once

#include <set>

#include "broker/descriptor_store.h"
#include "broker/sysfs.h"

namespace verbatim::broker {

/// A host on which programs have been started. Its files and events follow its port.
class InhabitedHost {
 public:
  InhabitedHost(fabric::Subnet& subnet, fabric::HostId id, std::filesystem::path root,
                DescriptorStore& descriptors);

  std::string folder() const { return sysfs_.root().filename(); }
  void add(fabric::ProcessId process) { processes_.insert(process); }
  void remove(fabric::ProcessId process) { processes_.erase(process); }

  /// Rewrites the files, and then raises an event for each thing that has changed.
  void refresh();
  void show_counters(const fabric::Usage& usage) { sysfs_.show_counters(usage); }
  void raise(ibv_event_type event);

 private:
  struct Seen {
    bool active;
    Lid lid;
    Lid manager_lid;
    Gid gid;
    fabric::PKeyTable pkeys;
  };
  /// From now on, managers' processes report each change.
  static Seen look_at(fabric::Subnet& subnet, fabric::HostId id);

  fabric::Subnet& subnet_;
  fabric::HostId id_;
  DescriptorStore& descriptors_;
  Seen seen_;
  Sysfs sysfs_;
  std::set<fabric::ProcessId> processes_;
};

}  // namespace verbatim::broker
