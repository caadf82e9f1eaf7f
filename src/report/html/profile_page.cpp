#include "report/html/profile_page.h"

#include "report/html/sections.h"
#include "report/words.h"

namespace verbatim::report {
namespace html {
namespace {

Html tiles_of(const model::Profile& profile) {
  double lookups = 0;
  double hits = 0;
  for (const model::Profile::Lookups& type : profile.contexts) {
    lookups += type.total();
    hits += type.hits;
  }
  Html tiles;
  const auto add = [&](const Html& name, const Html& value, const Html& detail) {
    tiles += markup(R"(<div class="card"><small>{}</small><b>{}</b><small>{}</small></div>)", name,
                    value, detail);
  };
  add("Modelled rate", figure(profile.mops()) + " Mops/s",
      figure(share(8.0 * profile.bytes, profile.duration_ns)) + " Gb/s of payload");
  add("Requests", amount(profile.requests), "in " + duration(profile.duration_ns) + " simulated");
  add("Modelled miss ratio", percentage(share(lookups - hits, lookups)),
      "of " + amount(lookups) + " lookups");
  add("In use", counted(profile.qp_count, "QP"),
      counted(profile.region_count, "region") + ", " + counted(profile.clears, "Clear"));
  if (const model::host::Bounces& bounces = profile.sharing.bounces; profile.cpu_observed) {
    add("Modelled line bounces", amount(bounces.all),
        percentage(share(bounces.falsely, bounces.all)) + " by false sharing");
  }
  return markup(R"(<div class="tiles">{}</div>)", tiles);
}

Html advice_card(const model::Profile& profile, const model::Profile::Advice& advice, bool minor) {
  Html places;
  const auto add = [&](const char* role, model::Profile::Site site) {
    if (site == model::Profile::Site{}) return;
    places +=
        markup(R"(<div class="where"><small>{}</small>{}</div>)", role, site_of(profile, site));
  };
  add("Change", advice.site);
  if (advice.suffers != advice.site) add("Slows", advice.suffers);
  const std::string gain =
      profile.requests > 0 ? fmt::format("{:.{}f}×", advice.gain, advice.gain < 10 ? 2 : 1) : "No";
  return markup(R"(<div class="card advice {}"><div class="gain"><b>{}</b>)"
                "<small>modelled gain{}</small></div>"
                "<div><h3>{} {}</h3><p>{}</p>{}</div></div>\n",
                minor ? "" : "good", gain, advice.after_others ? ", on top of the above" : "",
                advice.problem, tag(advice.name), advice.remedy, places);
}

Section advice_section(const model::Profile& profile) {
  Html cards;
  for (const auto& advice : profile.advice) cards += advice_card(profile, advice, false);
  if (cards.empty() && profile.requests > 0) {
    cards = markup(R"(<p class="card note good">None of the changes that the model tries would )"
                   "make this trace much faster.</p>");
  }
  for (const auto& advice : profile.minor) cards += advice_card(profile, advice, true);
  return {"advice", "Advice", "Each gain comes from replaying the trace with that one change.",
          cards};
}

Html body_of(const model::Profile& profile) {
  Html warnings;
  for (const std::string& warning : profile.warnings) {
    warnings += markup(R"(<p class="card note c1">{}</p>)", warning);
  }
  Html links;
  Html sections;
  for (const auto make : {advice_section, contexts_section, timeline_section, missers_section,
                          atomics_section, lines_section}) {
    const auto [id, title, about, body] = make(profile);
    if (body.empty()) continue;
    links += markup(R"(<a href="#{}">{}</a>)", id, title);
    sections += markup(R"(<section id="{}"><h2>{} {}</h2><p class="about">{}</p>{}</section>)", id,
                       title, tag("modelled"), about, body);
  }
  Html machine = markup("NIC <b><bdi>{}</bdi></b>", profile.nic);
  if (profile.cpu_observed) machine += markup(", CPU <b>{}</b>", profile.sharing.processor.name);
  return markup(
      R"(<header><b>verbatim profile</b><code class="command">{}</code><span>{}</span>{}</header>
<h1>{}</h1>
{}{}<nav>{}</nav>
{}
<footer class="soft">Every figure on this page is modelled. The program's requests were recorded and
replayed in simulated time, and nothing was measured on a NIC or a processor. Beside this file,
<code>summary.json</code> has the exact counts, and <code>perf.data</code> has samples for
<code>perf c2c report</code> and <code>perf mem report</code>.</footer>)",
      profile.command, machine, tag("modelled, not measured", "c1"), profile.bottleneck, warnings,
      tiles_of(profile), links, sections);
}

}  // namespace
}  // namespace html

void write_html(std::ostream& out, const model::Profile& profile) {
  out << html::page("Modelled profile of " + profile.command, html::body_of(profile));
}

}  // namespace verbatim::report
