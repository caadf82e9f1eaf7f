#pragma once

#include <mutex>
#include <set>

#include "link/wire/reception.h"

namespace verbatim::driver {

class Driver;

/// A process's own socket, on an adapter that listens. Its polls read it.
class WireStation {
 public:
  explicit WireStation(Driver& driver) : driver_(driver) {}

  /// Has a new QP's packets come to this process.
  void admit(QpNumber qp, Transport transport);
  /// A QP has been connected to that machine. Only after admit().
  void expect(const Gid& peer);
  /// Only after admit().
  int socket() const { return socket_.get(); }
  void poll(nic::Reader& reader);
  /// Serves what has arrived so far, unless it arrives faster than that. Only after admit().
  void drain();

 private:
  fabric::Station& station() const;
  link::wire::Reading read(nic::Reader& reader, const os::Fd& socket, os::Time now);

  Driver& driver_;
  std::mutex mutex_;
  std::set<uint32_t> blocks_;
  os::Fd socket_;
  os::Fd shortcut_;
  std::atomic<bool> has_peer_ = false;
  /// Keeps the inbox to one thread.
  os::SpinLock reading_;
  std::optional<link::wire::Inbox> inbox_;
  /// The next poll is probably for another CQ's share of the batch.
  bool just_emptied_ = false;
};

}  // namespace verbatim::driver
