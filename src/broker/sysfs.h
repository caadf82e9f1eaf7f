#pragma once

#include <filesystem>
#include <map>

#include "fabric/subnet.h"
#include "fabric/usage.h"

namespace verbatim::broker {

/// The files that the kernel would show for one adapter in /sys and /dev, under a folder of ours.
class Sysfs {
 public:
  Sysfs(std::filesystem::path root, const fabric::Subnet& subnet, fabric::HostId host);
  Sysfs(const Sysfs&) = delete;
  ~Sysfs();

  const std::filesystem::path& root() const { return root_; }
  /// Replaces those of the port's files that are out of date. A reader never sees half of one.
  void refresh();
  /// These files are rewritten in place, for the tools that keep them open.
  void show_counters(const fabric::Usage& usage);

 private:
  void replace(const std::string& name, const std::string& value) const;

  std::filesystem::path root_;
  const fabric::Subnet& subnet_;
  fabric::HostId host_;
  std::map<std::string, std::string> port_files_;
  /// Those that have a file to themselves. The others are still links to one that reads 0.
  std::map<std::string, std::string> counter_files_;
};

}  // namespace verbatim::broker
