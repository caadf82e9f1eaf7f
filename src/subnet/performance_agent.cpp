#include "subnet/agents.h"

namespace verbatim::subnet {
namespace {

using fabric::Counter;

constexpr size_t kPerformanceDataOffset = 40;
constexpr uint8_t kAllPorts = 255;

enum class PerformanceAttribute : uint16_t {
  kClassPortInfo = 0x01,
  kCounters = 0x12,
  kExtendedCounters = 0x1d,
};

struct CounterRequest {
  uint8_t reserved;
  uint8_t port;
  Big<uint16_t> to_reset;
};

/// Where an attribute has a counter, and the bit that resets it. Those left out stay zero.
struct CounterField {
  Counter counter;
  uint8_t bit;
  uint8_t offset;
  uint8_t bytes;
};

constexpr auto kCounterFields = std::to_array<CounterField>({
    {Counter::kLinkDowned, 2, 7, 1},
    {Counter::kUnroutable, 5, 12, 2},
    {Counter::kDiscarded, 6, 14, 2},
    {Counter::kRefusedOutbound, 7, 16, 1},
    {Counter::kRefusedInbound, 8, 17, 1},
    {Counter::kBytesSent, 12, 24, 4},
    {Counter::kBytesReceived, 13, 28, 4},
    {Counter::kPacketsSent, 14, 32, 4},
    {Counter::kPacketsReceived, 15, 36, 4},
});
constexpr auto kExtendedFields = std::to_array<CounterField>({
    {Counter::kBytesSent, 0, 8, 8},
    {Counter::kBytesReceived, 1, 16, 8},
    {Counter::kPacketsSent, 2, 24, 8},
    {Counter::kPacketsReceived, 3, 32, 8},
    {Counter::kUnicastSent, 4, 40, 8},
    {Counter::kUnicastReceived, 5, 48, 8},
    {Counter::kMulticastSent, 6, 56, 8},
    {Counter::kMulticastReceived, 7, 64, 8},
});

/// Data is counted in words of four bytes, and a narrow counter sticks at its top.
void write_counter(Mad& mad, const CounterField& field, uint64_t value) {
  if (field.counter == Counter::kBytesSent || field.counter == Counter::kBytesReceived) value /= 4;
  value = std::min(value, UINT64_MAX >> 8 * (8 - field.bytes));
  for (size_t i = field.bytes; i-- > 0; value >>= 8) {
    mad.data[kPerformanceDataOffset + field.offset + i] = std::byte(value);
  }
}

AgentStatus answer_counters(const Visit& visit, Mad& mad, std::span<const CounterField> fields) {
  const auto request = mad.read<CounterRequest>(kPerformanceDataOffset);
  const bool all = request.port == kAllPorts;
  const std::optional<fabric::PortId> first = visit.port(all ? 1 : request.port);
  if (!first) return AgentStatus::kBadValue;
  const std::span ports(&visit.subnet[*first], all ? visit.node().port_count : 1);
  visit.ask_broker(fabric::CollectTraffic{*first, uint32_t(ports.size())});
  mad.data = {};
  mad.write(request, kPerformanceDataOffset);
  for (const CounterField& field : fields) {
    uint64_t sum = 0;
    for (fabric::Port& port : ports) {
      if (mad.header.method == MadMethod::kSet && (request.to_reset >> field.bit & 1) != 0) {
        port[field.counter] = 0;
      }
      sum += port[field.counter];
    }
    write_counter(mad, field, sum);
  }
  return AgentStatus::kSuccess;
}

AgentStatus answer_attribute(const Visit& visit, Mad& mad) {
  constexpr uint16_t kSumsAllPorts = 1 << 8;
  constexpr uint16_t kHasExtendedCounters = 1 << 9;
  if (mad.header.class_version != 1) return AgentStatus::kBadVersion;
  switch (PerformanceAttribute{mad.header.attribute.get()}) {
    case PerformanceAttribute::kCounters: return answer_counters(visit, mad, kCounterFields);
    case PerformanceAttribute::kExtendedCounters:
      return answer_counters(visit, mad, kExtendedFields);
    case PerformanceAttribute::kClassPortInfo:
      mad.write(ClassPortInfo{1, 1, uint16_t{kSumsAllPorts | kHasExtendedCounters}, 16},
                kPerformanceDataOffset);
      return AgentStatus::kSuccess;
  }
  return AgentStatus::kBadAttribute;
}

}  // namespace

void answer_performance(const Visit& visit, Mad& mad) {
  mad.header.status = raw(answer_attribute(visit, mad));
  mad.header.method = MadMethod::kGetResponse;
}

}  // namespace verbatim::subnet
