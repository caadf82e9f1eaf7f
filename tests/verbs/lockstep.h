#pragma once

#include <map>
#include <sstream>

#include "verbs/fixture.h"
#include "verbs/reference.h"

namespace verbatim::test {

/// The device and its model side by side: four pairs of QPs, an SRQ, two PDs and some memory.
/// QP `i` is the partner of QP `i ^ 1`, and has slice `i` of the memory. The SRQ has the last.
struct Lockstep {
  static constexpr size_t kQps = 8;
  static constexpr size_t kSlice = 1024;

  explicit Lockstep(const Device& device);

  uint64_t slice(size_t index) const { return memory.address(index * kSlice); }
  ibv_pd* domain_of(size_t index) const { return index / 2 == 1 ? other_pd : device.pd; }
  /// Destroys the QP that was there.
  void create_qp(size_t index);
  /// Notes what is about to be done, for the report of a difference.
  std::ostream& log();
  void expect_result(int actual, int expected);
  /// Waits for all that the model says will happen. Throws if anything else does.
  void compare();

  const Device& device;
  Pages memory{(kQps + 1) * kSlice};
  Owned<ibv_pd> other_pd;
  /// Two for each slice.
  std::array<Owned<ibv_mr>, 2 * (kQps + 1)> regions;
  /// One for each QP.
  std::array<Owned<ibv_mw>, kQps> windows;
  Owned<ibv_srq> srq;
  Owned<ibv_ah> ah;
  std::array<Owned<ibv_cq>, kQps> send_cqs;
  std::array<Owned<ibv_cq>, kQps> receive_cqs;
  std::array<Owned<ibv_qp>, kQps> qps;
  reference::Model model;

  /// What has come up so far: statuses, opcodes, events and errno values, by name.
  std::map<std::string, int> seen;

 private:
  void catch_up();
  void compare_completions(size_t index, ibv_cq* cq, std::vector<reference::Completion>& expected);
  void compare_events();
  void compare_state(size_t index);
  void compare_memory();
  [[noreturn]] void differ(const std::string& difference) const;

  std::deque<std::ostringstream> recent_;
};

}  // namespace verbatim::test
