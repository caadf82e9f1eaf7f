#include "broker/inhabited_host.h"

#include "nic/nic.h"

namespace verbatim::broker {

InhabitedHost::InhabitedHost(fabric::Subnet& subnet, fabric::HostId id, std::filesystem::path root,
                             DescriptorStore& descriptors)
    : subnet_(subnet),
      id_(id),
      descriptors_(descriptors),
      seen_(look_at(subnet, id)),
      sysfs_(std::move(root), subnet, id) {}

InhabitedHost::Seen InhabitedHost::look_at(fabric::Subnet& subnet, fabric::HostId id) {
  subnet[id].inhabited = true;
  const fabric::Port& port = subnet.port_of(id);
  return {port.state == PortState::kActive, port.lid(), port.info.manager_lid, port.gid(),
          port.pkeys};
}

void InhabitedHost::refresh() {
  const Seen before = std::exchange(seen_, look_at(subnet_, id_));
  sysfs_.refresh();
  if (seen_.lid != before.lid) raise(IBV_EVENT_LID_CHANGE);
  if (seen_.manager_lid != before.manager_lid) raise(IBV_EVENT_SM_CHANGE);
  if (seen_.gid != before.gid) raise(IBV_EVENT_GID_CHANGE);
  if (seen_.pkeys != before.pkeys) raise(IBV_EVENT_PKEY_CHANGE);
  if (seen_.active != before.active)
    raise(seen_.active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void InhabitedHost::raise(ibv_event_type event) {
  for (const fabric::ProcessId process : processes_) {
    descriptors_.post({process, fabric::Handle::kAgent, {raw(nic::AgentTask::kPortEvent), event}});
  }
}

}  // namespace verbatim::broker
