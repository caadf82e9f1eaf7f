#include "model/sim/sweep.h"

#include <fmt/format.h>

#include <map>
#include <mutex>

#include "model/nic/nic_file.h"
#include "model/parallel.h"
#include "os/error.h"

namespace verbatim::model {
namespace {

constexpr const char* kTooManyPoints = "a sweep has at most 10000 points";

void add_range(std::vector<std::string>& values, std::string_view from, std::string_view rest) {
  constexpr uint64_t kMost = 1ULL << 62;
  const size_t plus = rest.find('+');
  const uint64_t step = plus != rest.npos ? read_count(rest.substr(plus + 1), 0, kMost) : 0;
  const uint64_t first = read_count(from, 0, kMost);
  const uint64_t last = read_count(rest.substr(0, plus), 0, kMost);
  require(plus == rest.npos || step > 0, "a range's step cannot be 0");
  require(first > 0 || step > 0, "a range that doubles cannot start at 0; give it a step");
  if (last < first) {
    fail(EINVAL, fmt::format("a range must rise, and {}..{} falls", from, rest.substr(0, plus)));
  }
  for (uint64_t value = first; value <= last; value += step == 0 ? value : step) {
    require(values.size() < Sweep::kMaxPoints, kTooManyPoints);
    values.push_back(std::to_string(value));
  }
}

std::vector<std::string> values_of(const Setting& axis) {
  std::vector<std::string> values;
  try {
    for (const std::string_view item : rules::split(axis.value, ", ")) {
      const size_t dots = axis.name == "nic" ? item.npos : item.find("..");
      if (dots == item.npos) values.emplace_back(item);
      if (dots != item.npos) add_range(values, item.substr(0, dots), item.substr(dots + 2));
    }
    require(!values.empty(), "give values, such as 1,2,3 or 16..4096 or 100..500+50");
  } catch (const Error& error) {
    fail(EINVAL, fmt::format("{}: {}", rules::printable(axis.name), error.what()));
  }
  return values;
}

void configure(const std::vector<Setting>& settings, Sweep::Point& point) {
  Parameters all = parameters_of(point.simulation.workload);
  for (Parameter& one : parameters_of(point.simulation.nic)) all.push_back(std::move(one));
  for (const auto& [name, value] : settings) {
    if (name == "nic") continue;
    all.set(name == "cache" ? "cache.policy" : name == "clear" ? "clear.protocol" : name, value);
  }
  point.simulation.nic.check();
  point.simulation.workload.settle();
  if (point.values.empty()) return;
  const Parameter* first = all.find(settings[settings.size() - point.values.size()].name);
  if (first != nullptr && std::isdigit(first->get()[0]) != 0)
    point.position = std::stod(first->get());
}

}  // namespace

Setting Setting::parse(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == text.npos) fail(EINVAL, rules::quoted(text) + " is not NAME=VALUE");
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

Sweep::Sweep(const std::string& nic, const std::vector<Setting>& fixed,
             const std::vector<Setting>& axes) {
  std::vector<std::vector<std::string>> values;
  size_t count = 1;
  for (const Setting& axis : axes) {
    if (std::ranges::count(axes_, axis.name) > 0) {
      fail(EINVAL, rules::quoted(axis.name) + " is swept twice");
    }
    axes_.push_back(axis.name);
    count *= values.emplace_back(values_of(axis)).size();
    require(count <= kMaxPoints, kTooManyPoints);
  }
  std::map<std::string, NicSpec> nics;
  for (size_t index = 0; index < count; ++index) {
    std::vector<Setting> settings = fixed;
    Point& point = points_.emplace_back();
    for (size_t axis = 0, rest = index; axis < axes.size(); rest /= values[axis++].size()) {
      point.values.push_back(values[axis][rest % values[axis].size()]);
      settings.push_back({axes_[axis], point.values.back()});
    }
    std::string chosen = nic;
    for (const Setting& setting : settings) chosen = setting.name == "nic" ? setting.value : chosen;
    if (!nics.contains(chosen)) nics[chosen] = load_nic(chosen);
    point.simulation.nic = nics[chosen];
    configure(settings, point);
  }
}

void Sweep::run(os::FunctionRef<void(size_t)> progress) {
  std::mutex mutex;
  size_t done = 0;
  for_each_in_parallel(points_.size(), [&](size_t index) {
    points_[index].simulation.run();
    const std::lock_guard lock(mutex);
    progress(++done);
  });
}

}  // namespace verbatim::model
