#include "broker/users.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <fstream>

#include "os/folder.h"

namespace verbatim::broker {
namespace {

bool has_variable(const char* pid, const Users::Marker& marker) {
  std::ifstream environment(std::string("/proc/") + pid + "/environ");
  for (std::string variable; std::getline(environment, variable, '\0');) {
    if (marker(variable)) return true;
  }
  return false;
}

}  // namespace

Users::Users(EventLoop& loop, Marker marker, EventLoop::Callback last_left)
    : loop_(loop), marker_(std::move(marker)), last_left_(std::move(last_left)) {}

void Users::add(os::Fd pidfd) {
  if (!pidfd) return;
  const auto user = users_.emplace(users_.end());
  user->pidfd = std::move(pidfd);
  user->end.emplace(loop_, user->pidfd.get(), EPOLLIN, [this, user] {
    users_.erase(user);
    if (users_.empty()) last_left_();
  });
}

bool Users::any() {
  // One is enough to wait for.
  const auto look_at = [&](const char* name, int pid) {
    if (has_variable(name, marker_)) add(os::Fd(os::sys(SYS_pidfd_open, pid, 0)));
    return users_.empty();
  };
  if (users_.empty()) {
    os::for_each_numbered(os::Fd(os::open_raw("/proc", O_RDONLY | O_DIRECTORY)).get(), look_at);
  }
  return !users_.empty();
}

}  // namespace verbatim::broker
