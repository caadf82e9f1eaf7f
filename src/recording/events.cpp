#include "recording/events.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "ib/limits.h"
#include "recording/bytes.h"

namespace verbatim::recording {
namespace {

// The order of these kinds, and of each one's fields, is the format. To change it, raise kVersion
// and go on reading the old one.

auto fields(trace::SendPosted& e) {
  return std::tie(e.qp, e.remote, e.rkey, e.flags, e.chained, e.slot, e.length, e.opcode, e.target);
}
auto fields(trace::Polled& e) { return std::tie(e.qp, e.slot, e.receive, e.bytes, e.status); }
auto fields(trace::ReceivePosted& e) { return std::tie(e.queue, e.slot); }
auto fields(trace::Accessed& e) { return std::tie(e.address, e.length, e.count, e.width, e.type); }
auto fields(trace::Arrived& e) {
  return std::tie(e.responder, e.address, e.length, e.region, e.opcode);
}
auto fields(trace::Registered& e) {
  return std::tie(e.address, e.length, e.iova, e.lkey, e.rkey, e.access, e.device_memory,
                  e.page_bytes, e.module_address);
}
auto fields(trace::Deregistered& e) { return std::tie(e.rkey); }
auto fields(trace::CqCreated& e) { return std::tie(e.cq); }
auto fields(trace::Destroying& e) { return std::tie(e.object); }
auto fields(trace::QpCreated& e) {
  return std::tie(e.qp, e.object, e.send_cq, e.receive_cq, e.receive_queue, e.transport);
}
auto fields(trace::QpModified& e) { return std::tie(e.qp, e.peer, e.state); }
auto fields(trace::QpDestroyed& e) { return std::tie(e.qp); }
auto fields(trace::PagesLost& e) { return std::tie(e.address, e.length); }
auto fields(trace::DeviceOpened& e) { return std::tie(e.host, e.run); }
auto fields(trace::ProcessObserved& e) { return std::tie(e.forked_from); }
auto fields(trace::ThreadEnded& /*e*/) { return std::tie(); }
auto fields(trace::ProcessEnded& /*e*/) { return std::tie(); }
auto fields(trace::EventsLost& /*e*/) { return std::tie(); }
auto fields(ibv_sge& e) { return std::tie(e.addr, e.lkey, e.length); }

using Kinds = std::tuple<trace::SendPosted, trace::Polled, trace::ReceivePosted, trace::Accessed,
                         trace::Arrived, trace::Registered, trace::Deregistered, trace::CqCreated,
                         trace::Destroying, trace::QpCreated, trace::QpModified, trace::QpDestroyed,
                         trace::PagesLost, trace::DeviceOpened, trace::ProcessObserved,
                         trace::ThreadEnded, trace::ProcessEnded, trace::EventsLost>;
constexpr size_t kKinds = std::tuple_size_v<Kinds>;

/// kKinds for one that is left out.
template <class Happening, class... Listed>
constexpr size_t place_in(std::type_identity<std::tuple<Listed...>> /*kinds*/) {
  constexpr std::array kMatches{std::is_same_v<Happening, Listed>...};
  return std::ranges::find(kMatches, true) - kMatches.begin();
}

template <class Happening>
constexpr bool kHasPath =
    std::is_same_v<Happening, trace::Registered> || std::is_same_v<Happening, trace::DeviceOpened>;

/// What every row has after its kind's fields.
struct Common {
  trace::ThreadId thread;
  trace::Pid process;
  trace::StackId stack;
  uint64_t sges;
};
auto fields(Common& e) { return std::tie(e.stack, e.thread, e.process, e.sges); }

}  // namespace

/// Each field of the last row, and the step by which it got there.
class Row {
 public:
  template <class Fields>
  void put(std::string& out, const Fields& row) {
    uint32_t mask = 0;
    for_each(row, [&](size_t index, auto field) {
      const uint64_t step = static_cast<uint64_t>(field) - values_[index];
      mask |= uint32_t{step != steps_[index]} << index;
      steps_[index] = step;
      values_[index] += step;
    });
    put_number(out, mask);
    for (; mask != 0; mask &= mask - 1) {
      const uint64_t step = steps_[std::countr_zero(mask)];
      put_number(out, step << 1 ^ -(step >> 63));
    }
  }

  template <class Fields>
  void get(Cursor& in, const Fields& row) {
    uint64_t mask = in.number();
    if (mask >> std::tuple_size_v<Fields> != 0) damaged("an event has too many fields");
    for (; mask != 0; mask &= mask - 1) {
      const uint64_t folded = in.number();
      steps_[std::countr_zero(mask)] = folded >> 1 ^ -(folded & 1);
    }
    for_each(row, [&]<class Field>(size_t index, Field& field) {
      const uint64_t value = values_[index] += steps_[index];
      if constexpr (std::is_same_v<Field, ibv_qp_state>) {
        if (value > IBV_QPS_UNKNOWN) damaged("a QP is in no known state");
      }
      field = static_cast<Field>(value);
    });
  }

 private:
  template <class Fields, class Visit>
  static void for_each(const Fields& row, Visit visit) {
    static_assert(std::tuple_size_v<Fields> <= kMaxFields);
    std::apply([&, index = size_t{0}](auto&... field) mutable { (visit(index++, field), ...); },
               row);
  }

  static constexpr size_t kMaxFields = 13;
  std::array<uint64_t, kMaxFields> values_{};
  std::array<uint64_t, kMaxFields> steps_{};
};

struct KindRows {
  Row event;
  Row sge;
};

namespace {

template <class Happening>
bool is_sound(const Happening& what) {
  if constexpr (requires { what.opcode; }) {
    if (raw(what.opcode) >= kOpcodeCount) return false;
  }
  if constexpr (std::is_same_v<Happening, trace::Accessed>) {
    if (what.type > trace::Accessed::kAtomic || what.length == 0 || what.count == 0) return false;
  }
  if constexpr (requires { what.address; }) {
    return what.address <= limits::kAddressEnd && what.length <= limits::kAddressEnd;
  }
  return true;
}

class Unpacker {
 public:
  Unpacker(std::string_view bytes, uint64_t stacks) : in_(bytes), stacks_(stacks) {}

  void run(Consumer consume) {
    static constexpr auto kGetters = []<size_t... kKind>(std::index_sequence<kKind...>) {
      return std::array{&Unpacker::get<kKind>...};
    }
    (std::make_index_sequence<kKinds>());
    while (!in_.at_end()) {
      const uint64_t kind = in_.number();
      if (kind >= kKinds) damaged("an event is of no known kind");
      (this->*kGetters[kind])();
      consume(event_);
    }
  }

 private:
  template <size_t kKind>
  [[gnu::flatten]] void get() {
    using Happening = std::tuple_element_t<kKind, Kinds>;
    Happening& what = event_.body.emplace<Happening>();
    Common common{};
    rows_[kKind].event.get(in_, std::tuple_cat(fields(what), fields(common)));
    if (!is_sound(what) || common.sges > sges_.size()) damaged("an event is impossible");
    if (raw(common.stack) >= stacks_) damaged("an event names a stack that is not there");
    const std::span sges(sges_.data(), common.sges);
    for (ibv_sge& sge : sges) rows_[kKind].sge.get(in_, fields(sge));
    event_.process = common.process;
    event_.thread = common.thread;
    event_.stack = common.stack;
    event_.sges = sges;
    event_.path = kHasPath<Happening> ? in_.text() : "";
  }

  Cursor in_;
  uint64_t stacks_;
  std::array<KindRows, kKinds> rows_;
  trace::Event event_{};
  std::array<ibv_sge, limits::kSges> sges_{};
};

}  // namespace

struct EventPacker::Rows : std::array<KindRows, kKinds> {};

EventPacker::EventPacker() : rows_(std::make_unique<Rows>()) {}
EventPacker::~EventPacker() = default;

void EventPacker::add(const trace::Event& event) {
  const auto put = [&]<class Happening>(Happening what) {
    if constexpr (constexpr size_t kKind = place_in<Happening>(std::type_identity<Kinds>());
                  kKind < kKinds) {
      Common common{event.thread, event.process, event.stack, event.sges.size()};
      put_number(bytes_, kKind);
      (*rows_)[kKind].event.put(bytes_, std::tuple_cat(fields(what), fields(common)));
      for (ibv_sge sge : event.sges) (*rows_)[kKind].sge.put(bytes_, fields(sge));
      if (kHasPath<Happening>) put_text(bytes_, event.path);
    }
  };
  std::visit(put, event.body);
}

std::string EventPacker::take() {
  *rows_ = {};
  return std::exchange(bytes_, {});
}

void unpack_events(std::string_view bytes, uint64_t stacks, Consumer consume) {
  Unpacker(bytes, stacks).run(consume);
}

}  // namespace verbatim::recording
