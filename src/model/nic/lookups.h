#pragma once

#include "model/nic/adapter.h"

namespace verbatim::model {

/// The contexts that packets need at one stage. They look up the QPC, the MPT, the MTT and the CQC
/// in that order, since each leads to the next.
///
/// A function that gives false has left its packet waiting for a cache.
template <Stage kStage>
class Lookups {
 public:
  Lookups(const NicSpec& nic, Observer* observer)
      : observer_(observer), mtt_shift_(std::countr_zero(nic.pages_per_mtt_entry())) {}

  bool gather(Packet& packet) const {
    if (needs_qpc(packet) && !obtain<kQpc>(packet, raw(end_of(packet).qp))) return false;
    return gather_after<kQpc>(packet);
  }

  /// The context for which it has waited has come.
  template <ContextType kType>
  bool resume(Packet& packet, Picoseconds now, bool stale) const {
    const Picoseconds stall = std::max<Picoseconds>(now - packet.trip.now, 0);
    packet.trip.put_off(now);
    cache_for<kType>(packet).totals.stall += stall;
    report<kType>(packet, packet.line, packet.outcome, stale, stall);
    return gather_after<kType>(packet);
  }

 private:
  static constexpr ContextType kQpc = ContextType::kQpc, kCqc = ContextType::kCqc,
                               kMpt = ContextType::kMpt, kMtt = ContextType::kMtt;

  static const End& end_of(const Packet& packet) {
    return kStage == Stage::kServe ? packet.request().remote : packet.request().local;
  }
  template <ContextType kType>
  static TimedCache<kType>& cache_for(const Packet& packet) {
    return packet.adapter_at(kStage).template cache<kType>();
  }

  static bool needs_qpc(const Packet& packet) {
    return kStage != Stage::kRespond || packet.fetches() || packet.is_acknowledged();
  }
  /// The requester reads its buffer as it issues, or else fills it with the response.
  static bool needs_buffer(const Packet& packet) {
    const bool here = kStage == Stage::kServe || packet.fetches() == (kStage == Stage::kRespond);
    return here && LIKELY(end_of(packet).region != kNoRegion && packet.bytes > 0);
  }
  static bool needs_cqc(const Packet& packet) {
    if (kStage == Stage::kServe) return packet.consumes_receive();
    return kStage == Stage::kRespond && packet.is_last() && packet.request().signalled;
  }

  template <ContextType kLast>
  bool gather_after(Packet& packet) const {
    const End& end = end_of(packet);
    switch (kLast) {
      case kQpc:
        if (!needs_buffer(packet)) break;
        if (!obtain<kMpt>(packet, raw(end.region))) return false;
        [[fallthrough]];
      case kMpt:
        if (!translate(packet)) return false;
        break;
      case kMtt:
        if (!translate_rest(packet)) return false;
        break;
      case kCqc: return true;
    }
    return !needs_cqc(packet) || obtain<kCqc>(packet, raw(end.cq));
  }

  template <ContextType kType>
  bool obtain(Packet& packet, uint32_t owner) const {
    const bool hit = hits_at_once<kType>(packet, owner, 0);
    if (kType == kQpc ? hit : LIKELY(hit)) return true;
    ask_for<kType>(packet, owner, 0);
    // Most misses are on QPs, so only their way is laid out in line.
    if (kType != kQpc || UNLIKELY(cache_for<kType>(packet).is_worth_a_search())) {
      return out_of_line([this, &packet] { return search_or_wait<kType>(packet); });
    }
    cache_for<kType>(packet).wait_for(packet);
    return false;
  }

  /// The first and last entry of the MTT that its bytes need.
  std::pair<uint64_t, uint64_t> lines_of(const Packet& packet) const {
    const int shift = end_of(packet).page_shift + mtt_shift_;
    const uint64_t address = end_of(packet).address + packet.offset;
    return {address >> shift, (address + packet.bytes - 1) >> shift};
  }

  bool translate(Packet& packet) const {
    const auto [first, last] = lines_of(packet);
    const uint32_t region = raw(end_of(packet).region);
    if (LIKELY(first == last && hits_at_once<kMtt>(packet, region, first % Asker::kNoLine))) {
      return true;
    }
    packet.translated = 0;
    return out_of_line([this, &packet] { return translate_rest(packet); });
  }

  bool translate_rest(Packet& packet) const {
    const auto [first, last] = lines_of(packet);
    while (first + packet.translated <= last) {
      const uint32_t line = (first + packet.translated++) % Asker::kNoLine;
      ask_for<kMtt>(packet, raw(end_of(packet).region), line);
      if (!search_or_wait<kMtt>(packet)) return false;
    }
    return true;
  }

  template <ContextType kType>
  bool hits_at_once(const Packet& packet, uint32_t owner, uint32_t line) const {
    if (!cache_for<kType>(packet).hits_at_once(owner, line)) return false;
    report<kType>(packet, line, Outcome::kHit, false, 0);
    return true;
  }

  template <ContextType kType>
  static void ask_for(Packet& packet, uint32_t owner, uint32_t line) {
    using enum Event::Kind;
    constexpr Event::Kind kForQpc =
        std::array{kQpcToIssue, kQpcToServe, kQpcToRespond}[raw(kStage)];
    packet.kind = std::array{kForQpc, kCqcAnswer, kMptAnswer, kMttAnswer}[raw(kType)];
    packet.stage = kStage;
    packet.owner = owner;
    packet.line = line;
  }

  template <ContextType kType>
  bool search_or_wait(Packet& packet) const {
    TimedCache<kType>& cache = cache_for<kType>(packet);
    if (cache.search(packet)) {
      report<kType>(packet, packet.line, Outcome::kHit, packet.stale, 0);
      return true;
    }
    out_of_line([&cache, &packet] { cache.wait_for(packet); });
    return false;
  }

  /// Counts an answer that is stale, and tells the observer of any.
  template <ContextType kType>
  void report(const Packet& packet, uint32_t line, Outcome outcome, bool stale,
              Picoseconds stall) const {
    if (UNLIKELY(stale)) ++cache_for<kType>(packet).totals.stale_reads;
    if (LIKELY(observer_ == nullptr)) return;
    observer_->looked_up(packet.request(),
                         {&end_of(packet), kType, line, outcome, stale, packet.trip.now, stall});
  }

  Observer* observer_;
  int mtt_shift_;
};

}  // namespace verbatim::model
