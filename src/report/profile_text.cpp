#include <fmt/format.h>

#include "report/profile_summary.h"
#include "report/words.h"

namespace verbatim::report {
namespace {

std::string line_for(std::string_view role, const model::Profile& profile,
                     model::Profile::Site site) {
  const trace::SourceFrame* frame = trace::culprit_of(profile.frames(site));
  if (frame == nullptr) return "";
  return fmt::format("     {} {}{}{}\n", role, printable(frame->location()),
                     frame->function.empty() ? "" : " in ", printable(frame->function));
}

std::string text_for(const model::Profile& profile, const model::Profile::Advice& advice) {
  std::string text = fmt::format("{} [{}]\n", advice.problem, advice.name);
  text += line_for("at", profile, advice.site);
  if (advice.suffers != advice.site) text += line_for("and", profile, advice.suffers);
  text += "     " + advice.remedy;
  if (profile.requests == 0) return text + '\n';
  return text + fmt::format(" Modelled gain{}: {:.2f}x.\n",
                            advice.after_others ? ", on top of the above" : "", advice.gain);
}

std::string table_of_contexts(const model::Profile& profile) {
  constexpr std::string_view kRow = "  {:<5}{:>10}{:>10}{:>10}{:>8}{:>15}\n";
  std::string text = fmt::format(kRow, "", "hits", "misses", "merges", "missed", "stall/request");
  for (size_t type = 0; const model::Profile::Lookups& lookups : profile.contexts) {
    text += fmt::format(kRow, model::Profile::kContexts[type++], amount(lookups.hits),
                        amount(lookups.misses), amount(lookups.merges),
                        percentage(lookups.miss_ratio()),
                        duration(lookups.stall_ns / profile.requests));
  }
  return text;
}

std::string requests_and_advice(const model::Profile& profile) {
  std::string text =
      fmt::format("  {} on {} and {} take {}: {} Mops/s, {} Gb/s. All of this is modelled.\n\n",
                  counted(profile.requests, "request"), counted(profile.qp_count, "QP"),
                  counted(profile.region_count, "region"), duration(profile.duration_ns),
                  figure(profile.mops()), figure(8.0 * profile.bytes / profile.duration_ns));
  text += table_of_contexts(profile) + '\n';
  for (size_t rank = 1; const auto& advice : profile.advice) {
    text += fmt::format("  {}. {}", rank++, text_for(profile, advice));
  }
  if (profile.advice.empty()) text += "  No advice: no change that the model tries gains much.\n";
  return text;
}

}  // namespace

std::string as_text(const model::Profile& profile) {
  std::string text = fmt::format("verbatim: {}\n", printable(profile.bottleneck));
  for (const std::string& warning : profile.warnings) text += "  warning: " + warning + '\n';
  if (profile.requests > 0) text += requests_and_advice(profile);
  for (const auto& advice : profile.minor) text += "  Minor: " + text_for(profile, advice);
  return text;
}

}  // namespace verbatim::report
