#pragma once

#include <vector>

#include "broker/qp_watcher.h"

namespace verbatim::broker {

/// Takes back what a process held in shared memory, at whatever instruction it ended. It never
/// waits: a step that has to is tried again.
class Departure {
 public:
  Departure(nic::Nic& nic, nic::Reader& reader, QpWatcher& watcher, int memory_file,
            fabric::ProcessId process)
      : nic_(nic),
        reader_(reader),
        watcher_(watcher),
        memory_file_(memory_file),
        process_(process) {}

  /// Returns true once nothing is left.
  bool advance();

 private:
  bool has_ended();
  bool release_readers();
  bool recover_claim(nic::Reader& dead);
  bool look_after(nic::ContextId qp);
  bool release_contexts();
  void leave_groups();
  void erase_block(uint32_t block);
  void erase_vacant_blocks();
  uint64_t offset_of(const void* shared) const;
  bool owns(nic::ContextId id) const;

  nic::Nic& nic_;
  nic::Reader& reader_;
  QpWatcher& watcher_;
  int memory_file_;
  fabric::ProcessId process_;
  /// The QPs that its threads were inside.
  std::vector<nic::ContextId> disturbed_;
};

}  // namespace verbatim::broker
