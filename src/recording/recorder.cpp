#include "recording/recorder.h"

#include <algorithm>

#include "recording/file.h"

namespace verbatim::recording {
namespace {

constexpr size_t kBlockBytes = 64 << 10;

}  // namespace

void Recorder::Output::write(std::string_view packed) {
  try {
    if (failure.empty()) write_events(file, packed);
  } catch (const Error& error) {
    failure = error.what();
  }
}

void Recorder::add(const trace::Event& event) {
  packer_.add(event);
  if (packer_.size() >= kBlockBytes) flush();
}

void Recorder::flush() {
  const std::string packed = packer_.take();
  for (Output& output : outputs_) output.write(packed);
}

void Recorder::start(uint32_t run, os::Fd file) {
  flush();
  std::list<Output> others = std::exchange(outputs_, {});
  outputs_.push_back({run, std::move(file)});
  for (auto& [process, objects] : processes_) {
    for (auto& [key, kept] : objects) {
      kept.event.path = kept.path;
      add(kept.event);
    }
  }
  flush();
  outputs_.splice(outputs_.end(), others);
}

void Recorder::handle(const trace::Event& event) {
  // A request's post says all, where there is one.
  const auto* arrived = std::get_if<trace::Arrived>(&event.body);
  if (arrived != nullptr && arrived->requester != QpNumber{}) return;
  remember(event);
  add(event);
}

size_t Recorder::drain(trace::Reader& reader) {
  return reader.drain([this](const trace::Event& event) { handle(event); });
}

void Recorder::remember(const trace::Event& event) {
  const auto keep = [&](uint32_t number) {
    processes_[event.process][{event.body.index(), number}] = {event, std::string(event.path)};
  };
  const auto drop = [&](const trace::Body& kind, uint32_t number) {
    processes_[event.process].erase({kind.index(), number});
  };
  const auto follow = [&]<class Happening>(const Happening& what) {
    if constexpr (std::is_same_v<Happening, trace::ProcessObserved>) {
      processes_.erase(event.process);
      keep(0);
    } else if constexpr (std::is_same_v<Happening, trace::DeviceOpened>) {
      keep(0);
    } else if constexpr (std::is_same_v<Happening, trace::Registered>) {
      keep(raw(what.rkey));
    } else if constexpr (std::is_same_v<Happening, trace::Deregistered>) {
      drop(trace::Registered{}, raw(what.rkey));
    } else if constexpr (std::is_same_v<Happening, trace::CqCreated>) {
      keep(raw(what.cq));
    } else if constexpr (std::is_same_v<Happening, trace::Destroying>) {
      drop(trace::CqCreated{}, raw(what.object));
    } else if constexpr (std::is_same_v<Happening, trace::QpCreated> ||
                         std::is_same_v<Happening, trace::QpModified>) {
      keep(raw(what.qp));
    } else if constexpr (std::is_same_v<Happening, trace::QpDestroyed>) {
      drop(trace::QpCreated{}, raw(what.qp));
      drop(trace::QpModified{}, raw(what.qp));
    } else if constexpr (std::is_same_v<Happening, trace::ProcessEnded>) {
      processes_.erase(event.process);
    }
  };
  std::visit(follow, event.body);
}

std::string Recorder::stop(uint32_t run) {
  const auto output = std::ranges::find(outputs_, run, &Output::run);
  if (output == outputs_.end()) return "the recording never started";
  flush();
  std::string failure = std::move(output->failure);
  outputs_.erase(output);
  return failure;
}

}  // namespace verbatim::recording
