#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "support/owned.h"

/// Waiting for what the device does. The limit is there to end a hang, not to measure speed.
namespace verbatim::test {

inline constexpr std::chrono::milliseconds kPatience{30'000};

/// Whether the condition came true within kPatience.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);
[[nodiscard]] bool is_readable(int fd, std::chrono::milliseconds wait = {});

std::optional<ibv_wc> poll_one(ibv_cq* cq);
/// The next completion, whatever its status. Throws if none comes.
ibv_wc await_completion(ibv_cq* cq, const Here& where = Here::current());
/// The same, and throws unless it reports success.
ibv_wc await_success(ibv_cq* cq, const Here& where = Here::current());
/// Whether no completion comes for a moment.
[[nodiscard]] bool stays_empty(ibv_cq* cq);

/// The next asynchronous event, already acknowledged. Throws if none comes.
ibv_async_event await_event(ibv_context* context, const Here& where = Here::current());
/// The CQ of the next completion event, already acknowledged. Throws if none comes.
ibv_cq* await_notification(ibv_comp_channel* channel, const Here& where = Here::current());
/// Whether no event comes on the descriptor for a moment.
[[nodiscard]] bool stays_quiet(int fd);

}  // namespace verbatim::test

/// GoogleTest finds these, and prints names rather than numbers.
inline void PrintTo(ibv_wc_status status, std::ostream* out) {  // NOLINT(*-identifier-naming)
  *out << ibv_wc_status_str(status);
}
inline void PrintTo(ibv_event_type type, std::ostream* out) {  // NOLINT(*-identifier-naming)
  *out << ibv_event_type_str(type);
}
