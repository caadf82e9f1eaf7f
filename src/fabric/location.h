#pragma once

#include <algorithm>
#include <optional>
#include <string>

namespace verbatim::fabric {

inline constexpr const char* kDeviceName = "vbt0";
inline constexpr const char* kVerbsNodeName = "uverbs0";

inline constexpr const char* kDefaultHost = "host";

/// Fabrics and named hosts become folders, so their names are kept plain.
inline constexpr const char* kPlainNameRule =
    "a name is 1 to 48 letters, digits, '-', '_' or '.', with no '.' first";
inline bool is_plain_name(const std::string& name) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= 48 && name[0] != '.' &&
         std::all_of(name.begin(), name.end(), plain);
}

/// How `verbatim run` tells a program where it is: the fabric's folder, then the host's.
inline constexpr const char* kHostVariable = "VERBATIM_HOST_ROOT";

inline constexpr std::string_view kSocketName = "/.socket";

/// Where a fabric keeps its files. Only its user can enter the folder above.
struct Location {
  std::string folder;

  std::string socket() const { return folder + std::string(kSocketName); }
  /// A link to the event stream, while the fabric has one.
  std::string events() const { return folder + "/.events"; }
  /// Made by a process that should write to that stream, and cannot.
  std::string unseen() const { return folder + "/.unseen"; }
  /// The folder that stands for "/" in a host's view of sysfs and /dev.
  std::string root_of(const std::string& host) const { return folder + "/" + host; }
  /// Starting and ending a broker happen under a lock on this folder.
  std::string parent() const { return folder.substr(0, folder.rfind('/')); }
};

struct Placement {
  Location fabric;
  std::string host;

  /// Splits the result of Location::root_of().
  static Placement from_root(const std::string& root) {
    const size_t slash = root.rfind('/');
    return {{root.substr(0, slash)}, root.substr(slash + 1)};
  }
};

}  // namespace verbatim::fabric
