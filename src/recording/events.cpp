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

/// An event's row: its kind's fields, and then what every event has.
auto row_of(auto& what, auto& event, uint64_t& sges) {
  return std::tuple_cat(fields(what), std::tie(event.stack, event.thread, event.process, sges));
}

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

  /// The fields hold the last row, and are moved on to the next.
  template <class Fields>
  void get(Cursor& in, const Fields& row) {
    uint64_t mask = in.number();
    if (mask >> std::tuple_size_v<Fields> != 0) damaged("an event has too many fields");
    for (; mask != 0; mask &= mask - 1) {
      const uint64_t folded = in.number();
      steps_[std::countr_zero(mask)] = folded >> 1 ^ -(folded & 1);
    }
    for_each(row, [&]<class Field>(size_t index, Field& field) {
      const uint64_t value = static_cast<uint64_t>(field) + steps_[index];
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
  explicit Unpacker(uint64_t stacks) : stacks_(stacks) {}

  template <size_t... kKind>
  [[gnu::flatten]] void run(Cursor in, Consumer consume, std::index_sequence<kKind...> /*kinds*/) {
    (last_[kKind].event.body.template emplace<std::tuple_element_t<kKind, Kinds>>(), ...);
    while (!in.at_end()) {
      const uint64_t kind = in.number();
      const bool known = ((kind == kKind && (consume(get<kKind>(in)), true)) || ...);
      if (!known) damaged("an event is of no known kind");
    }
  }

 private:
  /// The last event of a kind, from which the next one differs little.
  struct Last {
    trace::Event event{};
    uint64_t sges = 0;
    ibv_sge sge{};
    KindRows rows;
  };

  template <size_t kKind>
  const trace::Event& get(Cursor& in) {
    using Happening = std::tuple_element_t<kKind, Kinds>;
    auto& [event, count, sge, rows] = last_[kKind];
    auto& what = std::get<Happening>(event.body);
    rows.event.get(in, row_of(what, event, count));
    if (!is_sound(what) || count > sges_.size()) damaged("an event is impossible");
    if (raw(event.stack) >= stacks_) damaged("an event names a stack that is not there");
    const std::span sges(sges_.data(), count);
    for (ibv_sge& one : sges) {
      rows.sge.get(in, fields(sge));
      one = {sge.addr, sge.length, sge.lkey};
    }
    event.sges = sges;
    if (kHasPath<Happening>) event.path = in.text();
    return event;
  }

  uint64_t stacks_;
  std::array<Last, kKinds> last_;
  std::array<ibv_sge, limits::kSges> sges_{};
};

}  // namespace

struct EventPacker::Rows : std::array<KindRows, kKinds> {};

EventPacker::EventPacker() : rows_(std::make_unique<Rows>()) {}
EventPacker::~EventPacker() = default;

void EventPacker::add(const trace::Event& event) {
  const auto put = [&]<class Happening>(Happening what) __attribute__((flatten)) {
    if constexpr (constexpr size_t kKind = place_in<Happening>(std::type_identity<Kinds>());
                  kKind < kKinds) {
      uint64_t sges = event.sges.size();
      put_number(bytes_, kKind);
      (*rows_)[kKind].event.put(bytes_, row_of(what, event, sges));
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
  Unpacker(stacks).run(Cursor(bytes), consume, std::make_index_sequence<kKinds>());
}

}  // namespace verbatim::recording
