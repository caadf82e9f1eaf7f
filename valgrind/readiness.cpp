// SPDX-License-Identifier: GPL-2.0-or-later
#include "readiness.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "channels.h"
#include "threads.h"

namespace verbatim::observer {
namespace {

/// As deep as the kernel lets epoll sets nest.
constexpr int kDeepestSet = 5;
// POLLOUT, POLLRDHUP and EPOLLET, which Valgrind's headers lack.
constexpr short kWritable = 0x4;
constexpr short kHungUp = 0x2000;
constexpr uint32_t kEdgeTriggered = 1U << 31;

struct Descriptors {
  std::map<int, uint32_t> channels;
  /// What epoll_wait() says for a member of a set, by member and then set.
  std::map<std::pair<int, int>, uint64_t> tags;
  /// The same as set, tag and member.
  std::set<std::tuple<int, uint64_t, int>> members;
  /// Each of their events stands for more bytes.
  std::set<int> edge_triggered;

  auto sets_with(int member) const {
    return std::ranges::subrange(tags.lower_bound({member, 0}), tags.lower_bound({member + 1, 0}));
  }
  auto members_of(int set, uint64_t first_tag = 0, uint64_t last_tag = UINT64_MAX) const {
    return std::ranges::subrange(members.lower_bound({set, first_tag, 0}),
                                 members.upper_bound({set, last_tag, INT32_MAX}));
  }

  void remove(int set, int member) {
    if (const auto tag = tags.extract({member, set})) members.erase({set, tag.mapped(), member});
  }
  void close(int fd) {
    channels.erase(fd);
    edge_triggered.erase(fd);
    while (!sets_with(fd).empty()) remove(sets_with(fd).front().first.second, fd);
    while (!members_of(fd).empty()) remove(fd, std::get<2>(members_of(fd).front()));
  }

  /// Whether a wait for `outer` is one for `fd`.
  bool leads_to(int outer, int fd, int depth = 0) const {
    return outer == fd ||
           (depth < kDeepestSet && std::ranges::any_of(sets_with(fd), [&](const auto& entry) {
              return leads_to(outer, entry.first.second, depth + 1);
            }));
  }
};
Descriptors* descriptors;

/// Empty if the program's pointer is bad.
template <class Item>
std::span<const Item> array_at(UWord address, uint32_t count) {
  if (!VG_(am_is_valid_for_client)(address, count * sizeof(Item), VKI_PROT_READ)) return {};
  return {reinterpret_cast<const Item*>(address), count};
}

/// Visits what poll() or select() is asked to read from, or afterwards what it has found.
template <class Visit>
void for_each_listed(UInt number, const UWord* arguments, bool found, Visit visit) {
  if (number == SYS_poll || number == SYS_ppoll) {
    for (const vki_pollfd& entry : array_at<vki_pollfd>(arguments[0], arguments[1])) {
      if ((found ? entry.revents & ~kWritable : entry.events & VKI_POLLIN) != 0) visit(entry.fd);
    }
  } else if (number == SYS_select || number == SYS_pselect6) {
    const auto count = static_cast<uint32_t>(arguments[0]);
    const auto bits = array_at<uint8_t>(arguments[1], (count + 7) / 8);
    for (uint32_t fd = 0; fd < count && !bits.empty(); ++fd) {
      if ((bits[fd / 8] >> fd % 8 & 1) != 0) visit(static_cast<int>(fd));
    }
  }
}

bool is_epoll_wait(UInt number) { return number == SYS_epoll_wait || number == SYS_epoll_pwait; }

bool may_sleep(UInt number, const UWord* arguments) {
  const auto is_long = [](UWord timeout) {
    return timeout == 0 || std::ranges::count(array_at<uint64_t>(timeout, 2), 0) != 2;
  };
  switch (number) {
    case SYS_poll: return static_cast<int>(arguments[2]) != 0;
    case SYS_ppoll: return is_long(arguments[2]);
    case SYS_select:
    case SYS_pselect6: return is_long(arguments[4]);
    default: return is_epoll_wait(number) && static_cast<int>(arguments[3]) != 0;
  }
}

/// What it has of `events`, or a hang-up.
short state_of(int fd, short events) {
  vki_pollfd entry{fd, events, 0};
  call_kernel(SYS_poll, &entry, 1, 0);
  return entry.revents;
}

void acquire_from(Slot thread, int fd, int depth = 0) {
  if (is_listening(fd)) return acquire(thread, kConnectionKey);
  const bool hung_up = state_of(fd, kHungUp) != 0;
  const bool shows_all = hung_up || descriptors->edge_triggered.contains(fd);
  const Endpoint source = Endpoint::begin_read(thread, fd, !shows_all);
  source.see(thread, low_water_mark(fd));
  source.end_read(thread, 0);
  if (hung_up) acquire(thread, kHangUpKey);
  if (depth == kDeepestSet) return;
  for (const auto& [set, tag, member] : descriptors->members_of(fd)) {
    if (state_of(member, VKI_POLLIN) != 0) acquire_from(thread, member, depth + 1);
  }
}

}  // namespace

void start_readiness() { descriptors = new Descriptors; }

void watch_channel(int fd, uint32_t channel) { descriptors->channels[fd] = channel; }

void note_descriptor_call(UInt number, const UWord* arguments) {
  const auto fd = static_cast<int>(arguments[0]);
  if (number == SYS_close) descriptors->close(fd);
  if (number != SYS_epoll_ctl) return;
  const auto member = static_cast<int>(arguments[2]);
  descriptors->remove(fd, member);
  if (static_cast<int>(arguments[1]) == VKI_EPOLL_CTL_DEL) return;
  const auto& interest = *reinterpret_cast<const vki_epoll_event*>(arguments[3]);
  if ((interest.events & kEdgeTriggered) != 0) descriptors->edge_triggered.insert(member);
  const uint64_t tag = interest.data;
  descriptors->tags[{member, fd}] = tag;
  descriptors->members.insert({fd, tag, member});
}

bool report_sleep(Slot thread, UInt number, const UWord* arguments) {
  if (descriptors->channels.empty() || !may_sleep(number, arguments)) return false;
  bool reported = false;
  const auto report = [&](int awaited) {
    for (const auto& [fd, channel] : descriptors->channels) {
      if (!descriptors->leads_to(awaited, fd) || state_of(fd, VKI_POLLIN) != 0) continue;
      const Stack stack = Stack::of(thread);
      timeline_of(thread).write(trace::Sleeping{channel}, &stack);
      reported = true;
    }
  };
  if (is_epoll_wait(number)) report(static_cast<int>(arguments[0]));
  for_each_listed(number, arguments, false, report);
  return reported;
}

void acquire_ready(Slot thread, UInt number, const UWord* arguments, uint64_t result) {
  for_each_listed(number, arguments, true, [&](int fd) { acquire_from(thread, fd); });
  if (!is_epoll_wait(number)) return;
  for (const vki_epoll_event& event : array_at<vki_epoll_event>(arguments[1], result)) {
    if (event.events == kWritable) continue;
    for (const auto& [set, tag, member] :
         descriptors->members_of(static_cast<int>(arguments[0]), event.data, event.data)) {
      acquire_from(thread, member);
    }
  }
}

}  // namespace verbatim::observer
