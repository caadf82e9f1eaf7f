#include "support/waiting.h"

#include <poll.h>

#include <thread>

namespace verbatim::test {
namespace {

constexpr std::chrono::milliseconds kMoment{5};

bool comes_true(const std::function<bool()>& condition, std::chrono::milliseconds limit) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return condition();
    // Whoever we wait for may need this core.
    if (waited > std::chrono::microseconds(20)) std::this_thread::sleep_for(waited / 8);
  }
  return true;
}

}  // namespace

bool eventually(const std::function<bool()>& condition) { return comes_true(condition, kPatience); }

bool is_readable(int fd, std::chrono::milliseconds wait) {
  pollfd request{.fd = fd, .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&request, 1, static_cast<int>(wait.count()))) == 1;
}

std::optional<ibv_wc> poll_one(ibv_cq* cq) {
  ibv_wc completion{};
  const int count = ibv_poll_cq(cq, 1, &completion);
  if (count < 0) throw std::runtime_error("ibv_poll_cq failed");
  return count == 0 ? std::nullopt : std::optional(completion);
}

ibv_wc await_completion(ibv_cq* cq, const Here& where) {
  std::optional<ibv_wc> completion;
  if (!eventually([&] { return (completion = poll_one(cq)).has_value(); })) must(ETIMEDOUT, where);
  return *completion;
}

ibv_wc await_success(ibv_cq* cq, const Here& where) {
  const ibv_wc completion = await_completion(cq, where);
  if (completion.status != IBV_WC_SUCCESS) {
    throw std::runtime_error(describe(where) + ": " + ibv_wc_status_str(completion.status));
  }
  return completion;
}

bool stays_empty(ibv_cq* cq) {
  return !comes_true([&] { return poll_one(cq).has_value(); }, kMoment);
}

ibv_async_event await_event(ibv_context* context, const Here& where) {
  if (!is_readable(context->async_fd, kPatience)) must(ETIMEDOUT, where);
  ibv_async_event event{};
  must(ibv_get_async_event(context, &event), where);
  ibv_ack_async_event(&event);
  return event;
}

ibv_cq* await_notification(ibv_comp_channel* channel, const Here& where) {
  if (!is_readable(channel->fd, kPatience)) must(ETIMEDOUT, where);
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  must(ibv_get_cq_event(channel, &cq, &cq_context), where);
  ibv_ack_cq_events(cq, 1);
  return cq;
}

bool stays_quiet(int fd) { return !is_readable(fd, kMoment); }

}  // namespace verbatim::test
