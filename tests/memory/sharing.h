#pragma once

#include <linux/seccomp.h>
#include <sys/mman.h>

#include "support/footprint.h"
#include "support/peer.h"
#include "support/repeater.h"

/// Each hazard is a scenario that runs twice: a naive way of sharing pages must do it harm, which
/// shows that the scenario can tell, and registering must not.
namespace verbatim::test {

inline constexpr int kReadWrite = PROT_READ | PROT_WRITE;

/// Shares memory until its result is dropped.
using Share = std::function<std::shared_ptr<void>(void* memory, size_t bytes)>;
/// Returns whether the program came to no harm. A crash counts as harm.
using Scenario = std::function<bool(const Share&)>;

/// Copies into a memfd and maps that in place; and the reverse to undo it.
std::shared_ptr<void> copy_and_remap(void* memory, size_t bytes);

enum class Moves : bool { kNever, kYes };
void expect_harmless(Moves moves, const Scenario& scenario);
void expect_harmful(const Share& naive, const Scenario& scenario);

inline void expect_only_naive_harms(Moves moves, const Scenario& scenario,
                                    const Share& naive = copy_and_remap) {
  expect_harmful(naive, scenario);
  expect_harmless(moves, scenario);
}

void forbid_ptrace(uint32_t action = SECCOMP_RET_ERRNO | EPERM);

/// Runs `check` in a forked child, and gives its result.
bool holds_in_child(const std::function<bool()>& check);

/// Pages that hold pattern(bytes).
Pages filled_pages(size_t bytes);
inline bool is_intact(const Pages& pages) {
  return pages.read(0, pages.size()) == pattern(pages.size());
}

/// The advice and other flags of the mapping that covers an address.
std::string flags_at(const void* address);

/// Maps fresh pages in place of these.
void replace(const Pages& pages);

/// Whether bytes written through the region's keys arrive in the program's memory, and back.
bool is_reachable(const Pair& pair, const ibv_mr* region, size_t offset = 0);

}  // namespace verbatim::test
