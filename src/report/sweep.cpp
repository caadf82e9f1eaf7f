#include "report/sweep.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "report/html/chart.h"
#include "report/words.h"

namespace verbatim::report {
namespace {

using model::ContextType;
using model::Simulation;
using SweepJson = nlohmann::ordered_json;

constexpr std::array kCacheTypes{ContextType::kQpc, ContextType::kCqc, ContextType::kMpt,
                                 ContextType::kMtt};

double miss_ratio(const model::CacheTotals& cache) {
  return double(cache.misses) / std::max<uint64_t>(cache.lookups(), 1);
}

uint64_t sum_of(const Simulation& run, uint64_t model::AdapterTotals::*count) {
  uint64_t sum = 0;
  for (const model::AdapterTotals& adapter : run.totals.adapters) sum += adapter.*count;
  return sum;
}

uint64_t stale_reads(const Simulation& run) {
  uint64_t sum = 0;
  for (const ContextType type : kCacheTypes) sum += run.totals.cache(type).stale_reads;
  return sum;
}

/// The highest of any adapter.
double utilisation(const Simulation& run, size_t resource) {
  double most = 0;
  for (const auto& adapter : run.totals.adapters) {
    most = std::max(most, adapter.utilisation[resource]);
  }
  return most;
}

/// Numbers and truths as such, and the rest as strings.
SweepJson typed(const std::string& value) {
  const SweepJson parsed = SweepJson::parse(value, nullptr, false);
  return parsed.is_number() || parsed.is_boolean() ? parsed : SweepJson(value);
}

/// The figures that CSV has too.
SweepJson headline(const Simulation& run) {
  return {{"mops", run.mops()},
          {"gbps", run.gbps()},
          {"latency_us", run.latency_us()},
          {"bottleneck", name_of(run.totals.bottleneck().resource)},
          {"clears", sum_of(run, &model::AdapterTotals::clears)},
          {"stale_reads", stale_reads(run)}};
}

SweepJson json_of(const model::Sweep& sweep, const model::Sweep::Point& point) {
  Simulation run = point.simulation;
  SweepJson json{{"version", 1}, {"modelled", true}, {"nic", run.nic.name}};
  for (size_t axis = 0; axis < point.values.size(); ++axis) {
    json["sweep"][sweep.axes()[axis]] = typed(point.values[axis]);
  }
  json.update(headline(run));
  json["doorbells"] = sum_of(run, &model::AdapterTotals::doorbells);
  json["wqe_fetches"] = sum_of(run, &model::AdapterTotals::wqe_fetches);
  json["wqe_refetches"] = sum_of(run, &model::AdapterTotals::wqe_refetches);
  for (const ContextType type : kCacheTypes) {
    const model::CacheTotals cache = run.totals.cache(type);
    json["caches"][std::string(name_of(type))] = {{"hits", cache.hits},
                                                  {"misses", cache.misses},
                                                  {"merges", cache.merges},
                                                  {"write_backs", cache.write_backs},
                                                  {"stale_reads", cache.stale_reads},
                                                  {"stall_ns", cache.stall / model::kNanosecond}};
  }
  for (size_t resource = 0; resource < model::kResources; ++resource) {
    json["utilisation"][std::string(name_of(model::Resource(resource)))] =
        utilisation(run, resource);
  }
  for (const model::Parameter& parameter : parameters_of(run.workload)) {
    json["workload"][parameter.name] = typed(parameter.get());
  }
  return json;
}

std::string csv_field(const SweepJson& value) {
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string bar(double share, int width) {
  static constexpr std::array kEighths{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const long eighths = std::lround(share * width * 8);
  return fmt::format("{:█<{}}{}", "", eighths / 8, kEighths[eighths % 8]);
}

void print_run(FILE* out, const Simulation& run) {
  const model::Workload& load = run.workload;
  model::Workload named = load;
  fmt::print(out, "{}, modelled: {} of {} B; {}, {} outstanding{}\n\n", run.nic.name,
             parameters_of(named).find("op")->get(), load.size, counted(load.qps, "QP"),
             load.outstanding, load.symmetric ? ", symmetric" : "");
  fmt::print(out, "  {:.4g} Mop/s, {:.4g} Gb/s, {:.2f} us from post to completion\n", run.mops(),
             run.gbps(), run.latency_us());
  fmt::print(out, "  Limited by {}.\n", describe(run.totals.bottleneck().resource));
  if (load.clear_every != 0) {
    fmt::print(out, "  {} Clears, {} stale reads\n", sum_of(run, &model::AdapterTotals::clears),
               stale_reads(run));
  }
  constexpr const char* kRow = "  {:<6} {:>8} {:>10} {:>10} {:>10} {:>12} {:>17}\n";
  fmt::print(out, "\n");
  fmt::print(out, kRow, "Cache", "Entries", "Hits", "Misses", "Merges", "Write-backs",
             "Stall ns/request");
  for (const ContextType type : kCacheTypes) {
    const model::CacheTotals cache = run.totals.cache(type);
    fmt::print(out, kRow, name_of(type), run.nic.caches[raw(type)].entries(), cache.hits,
               cache.misses, cache.merges, cache.write_backs,
               uint64_t(cache.stall / run.totals.requests() / model::kNanosecond));
  }
  fmt::print(out, "\n  Busy, on the busiest adapter\n");
  for (size_t resource = 0; resource < model::kResources; ++resource) {
    const double share = utilisation(run, resource);
    if (share < 0.005) continue;
    fmt::print(out, "  {:<13} {:>3.0f}%  {}\n", name_of(model::Resource(resource)), 100 * share,
               bar(share, 30));
  }
}

/// What a point shares with the others along the first axis.
std::string series_name(const model::Sweep& sweep, const model::Sweep::Point& point) {
  std::string name = sweep.axes()[0] == "nic" ? "Each NIC" : point.simulation.nic.name;
  for (size_t axis = 1; axis < point.values.size(); ++axis) {
    if (sweep.axes()[axis] != "nic") name += " " + sweep.axes()[axis] + "=" + point.values[axis];
  }
  return name;
}

html::Html draw_figure(const model::Sweep& sweep, const char* title, const char* unit,
                       double (Simulation::*figure)() const) {
  html::Chart chart{.title = title, .x = {sweep.axes()[0]}, .y = {unit}};
  for (const auto& point : sweep.points()) {
    const std::string name = series_name(sweep, point);
    if (chart.series.empty() || chart.series.back().name != name) {
      chart.series.push_back({.name = name, .colour = chart.series.size()});
    }
    chart.series.back().points.push_back({*point.position, (point.simulation.*figure)()});
  }
  for (html::Series& series : chart.series) std::ranges::sort(series.points, {}, &html::Point::x);
  const std::vector<html::Point>& first = chart.series[0].points;
  chart.x.logarithmic = first.front().x > 0 && first.back().x > 20 * first.front().x;
  return draw(chart);
}

/// A block for each value of the later axes, with all bars on one scale.
void print_chart(FILE* out, const model::Sweep& sweep) {
  double fastest = 0;
  size_t width = sweep.axes()[0].size();
  bool clears = false;
  for (const auto& [values, run, position] : sweep.points()) {
    fastest = std::max(fastest, run.mops());
    width = std::max(width, values[0].size());
    clears |= run.workload.clear_every != 0;
  }
  const auto print_row = [&](const std::string& first, auto mops, auto gbps, auto latency,
                             std::string_view limit, auto stale, const std::string& drawn) {
    fmt::print(out, "  {:>{}} {:>8} {:>7} {:>10}  {:<12}{}{}\n", first, width, mops, gbps, latency,
               limit, clears ? fmt::format(" {:>11}", stale) : "", drawn);
  };
  std::string title;
  for (const auto& point : sweep.points()) {
    const auto& [values, run, position] = point;
    const std::string its = series_name(sweep, point) + ", modelled";
    if (its != title) {
      fmt::print(out, "{}{}\n", title.empty() ? "" : "\n", its);
      print_row(sweep.axes()[0], "Mop/s", "Gb/s", "Latency us", "Limited by", "Stale reads", "");
    }
    title = its;
    print_row(values[0], fmt::format("{:.4g}", run.mops()), fmt::format("{:.1f}", run.gbps()),
              fmt::format("{:.2f}", run.latency_us()), name_of(run.totals.bottleneck().resource),
              stale_reads(run), " " + bar(run.mops() / fastest, 30));
  }
}

}  // namespace

void print_text(FILE* out, const model::Sweep& sweep) {
  if (sweep.axes().empty()) return print_run(out, sweep.points()[0].simulation);
  print_chart(out, sweep);
}

void print_csv(FILE* out, const model::Sweep& sweep) {
  for (const auto& point : sweep.points()) {
    SweepJson row;
    for (size_t axis = 0; axis < point.values.size(); ++axis) {
      row[sweep.axes()[axis]] = point.values[axis];
    }
    row.update(headline(point.simulation));
    for (const ContextType type : kCacheTypes) {
      row[fmt::format("{}_miss_ratio", name_of(type))] =
          miss_ratio(point.simulation.totals.cache(type));
    }
    std::vector<std::string> names;
    std::vector<std::string> fields;
    for (const auto& item : row.items()) {
      names.push_back(item.key());
      fields.push_back(csv_field(item.value()));
    }
    if (&point == sweep.points().data()) fmt::print(out, "{}\n", fmt::join(names, ","));
    fmt::print(out, "{}\n", fmt::join(fields, ","));
  }
}

std::string chart_page(const model::Sweep& sweep) {
  const std::string title = "Modelled sweep of " + sweep.axes()[0];
  return html::page(
      title,
      html::markup("<h1>{}</h1>{}{}", title, draw_figure(sweep, "Rate", "Mop/s", &Simulation::mops),
                   draw_figure(sweep, "From post to completion", "µs", &Simulation::latency_us)));
}

void print_json(FILE* out, const model::Sweep& sweep) {
  SweepJson all = SweepJson::array();
  for (const auto& point : sweep.points()) all.push_back(json_of(sweep, point));
  const SweepJson& json = sweep.axes().empty() ? all[0] : all;
  fmt::print(out, "{}\n", json.dump(2, ' ', false, SweepJson::error_handler_t::replace));
}

}  // namespace verbatim::report
