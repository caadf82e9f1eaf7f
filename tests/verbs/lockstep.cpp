#include "verbs/lockstep.h"

#include <algorithm>

namespace verbatim::test {
namespace {

constexpr std::array kPairTypes = {IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

reference::Completion defined_fields(const ibv_wc& actual) {
  if (actual.status != IBV_WC_SUCCESS) return {actual.wr_id, actual.status};
  const bool received = (actual.opcode & IBV_WC_RECV) != 0;
  const bool fetched = actual.opcode >= IBV_WC_RDMA_READ && actual.opcode <= IBV_WC_FETCH_ADD;
  const unsigned flags = received ? actual.wc_flags & ~IBV_WC_GRH : 0;
  return {actual.wr_id,  actual.status,
          actual.opcode, received || fetched ? actual.byte_len : 0,
          flags,         flags != 0 ? actual.imm_data : 0};
}

std::string text_of(const reference::Completion& completion) {
  std::ostringstream text;
  text << "{id " << completion.id << ", " << ibv_wc_status_str(completion.status) << ", opcode "
       << completion.opcode << ", " << completion.bytes << " bytes, flags " << completion.flags
       << ", immediate " << completion.immediate << "}";
  return text.str();
}

}  // namespace

Lockstep::Lockstep(const Device& device)
    : device(device),
      other_pd(own(ibv_alloc_pd(device.context))),
      ah(device.create_ah(device.address())) {
  ibv_srq_init_attr initial{
      .attr = {reference::kSizes.max_recv_wr, reference::kSizes.max_recv_sge}};
  srq = own(ibv_create_srq(device.pd, &initial));
  model.srq_pd = device.pd;
  model.base = memory.address();
  model.memory = pattern(memory.size());
  memory.write(0, model.memory);
  for (size_t index = 0; index < kQps; ++index) {
    send_cqs[index] = device.create_cq();
    receive_cqs[index] = device.create_cq();
    windows[index] = own(ibv_alloc_mw(domain_of(index), IBV_MW_TYPE_2));
    model.windows.push_back({{domain_of(index)}, windows[index], windows[index]->rkey});
    model.qps.push_back({kPairTypes[index / 2], 0, domain_of(index), index % 4 == 3});
    create_qp(index);
  }
}

void Lockstep::create_qp(size_t index) {
  reference::Qp& modelled = model.qps[index];
  ibv_qp_init_attr_ex initial{.send_cq = send_cqs[index],
                              .recv_cq = receive_cqs[index],
                              .srq = modelled.uses_srq ? srq.get() : nullptr,
                              .cap = reference::kSizes,
                              .qp_type = modelled.type,
                              .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                              .pd = domain_of(index),
                              .send_ops_flags = send_ops_of(modelled.type)};
  qps[index] = own(ibv_create_qp_ex(device.context, &initial));
  model.replace(modelled, qps[index]->qp_num);
}

std::ostream& Lockstep::log() {
  if (recent_.size() == 30) recent_.pop_front();
  return recent_.emplace_back();
}

void Lockstep::expect_result(int actual, int expected) {
  if (actual != expected) {
    differ("the verb gave " + std::to_string(actual) + ", not " + std::to_string(expected));
  }
  ++seen[strerrorname_np(actual)];
}

/// Even a refused change has the least forgiving NIC start what is late and place what it holds.
void Lockstep::catch_up() {
  if (!is_hostile()) return;
  for (const Owned<ibv_qp>& qp : qps) std::ignore = try_move(qp, IBV_QPS_UNKNOWN);
}

void Lockstep::compare() {
  catch_up();
  for (size_t index = 0; index < kQps; ++index) {
    compare_completions(index, send_cqs[index], model.qps[index].sent);
    compare_completions(index, receive_cqs[index], model.qps[index].received);
  }
  for (size_t index = 0; index < kQps; ++index) compare_state(index);
  compare_events();
  // Only now is every Write known to have arrived, and the last one may be held.
  catch_up();
  compare_memory();
}

void Lockstep::compare_completions(size_t index, ibv_cq* cq,
                                   std::vector<reference::Completion>& expected) {
  const auto differ_by = [&](const std::string& got, const std::string& wanted) {
    differ("QP " + std::to_string(index) + " completed " + got + ", not " + wanted);
  };
  for (const reference::Completion& wanted : std::exchange(expected, {})) {
    std::optional<ibv_wc> actual;
    if (!eventually([&] { return (actual = poll_one(cq)).has_value(); })) {
      differ_by("nothing", text_of(wanted));
    }
    const reference::Completion got = defined_fields(actual.value_or(ibv_wc{}));
    if (got != wanted) differ_by(text_of(got), text_of(wanted));
    ++seen[got.status != IBV_WC_SUCCESS
               ? ibv_wc_status_str(got.status)
               : "opcode " + std::to_string(got.opcode) + ", flags " + std::to_string(got.flags)];
  }
  if (const std::optional<ibv_wc> extra = poll_one(cq)) {
    differ_by(text_of(defined_fields(*extra)), "nothing");
  }
}

/// The send PSN moves last, so this also waits for requests that are not signaled.
void Lockstep::compare_state(size_t index) {
  const reference::Qp& wanted = model.qps[index];
  ibv_qp_attr got{};
  const auto agrees = [&] {
    got = query(qps[index]);
    return got.qp_state == wanted.state && got.sq_psn == wanted.attributes.sq_psn &&
           got.rq_psn == wanted.attributes.rq_psn;
  };
  if (eventually(agrees)) return;
  differ("QP " + std::to_string(index) + " has state and PSNs " +
         testing::PrintToString(std::tuple(got.qp_state, got.sq_psn, got.rq_psn)) + ", not " +
         testing::PrintToString(
             std::tuple(wanted.state, wanted.attributes.sq_psn, wanted.attributes.rq_psn)));
}

void Lockstep::compare_events() {
  std::vector<reference::Event>& expected = model.events;
  while (is_readable(device.context->async_fd, expected.empty() ? kPatience * 0 : kPatience)) {
    const ibv_async_event event = await_event(device.context);
    const reference::Event got(event.event_type,
                               event.element.srq == srq ? 0 : event.element.qp->qp_num);
    const auto wanted = std::find(expected.begin(), expected.end(), got);
    if (wanted == expected.end()) differ("unexpected event " + testing::PrintToString(got));
    expected.erase(wanted);
    ++seen[ibv_event_type_str(event.event_type)];
  }
  if (!expected.empty()) differ("missing events " + testing::PrintToString(expected));
}

void Lockstep::compare_memory() {
  for (const uint64_t address : std::exchange(model.unspecified, {})) {
    model.memory[address - model.base] = memory.data()[address - model.base];
  }
  if (std::memcmp(memory.data(), model.memory.data(), memory.size()) == 0) return;
  const uint8_t* first =
      std::mismatch(model.memory.begin(), model.memory.end(), memory.data()).second;
  differ("memory differs at offset " + std::to_string(first - memory.data()));
}

void Lockstep::differ(const std::string& difference) const {
  std::string report = difference + ", after:";
  for (const std::ostringstream& step : recent_) report += "\n  " + step.str();
  throw std::runtime_error(report);
}

}  // namespace verbatim::test
