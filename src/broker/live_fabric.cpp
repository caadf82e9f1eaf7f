#include "broker/live_fabric.h"

#include <random>

namespace verbatim::broker {
namespace {

using namespace std::chrono_literals;
using fabric::Handle;
using fabric::ProcessId;

nic::HostMemory& initialise(const os::Mapping& mapping, LinkLayer link) {
  auto& memory = *mapping.as<nic::HostMemory>();
  memory.keys = nic::KeyCodec(std::random_device()());
  memory.subnet.link = link;
  memory.coherence.readers_fence = !os::accept_global_barriers();
  return memory;
}

}  // namespace

LiveFabric::LiveFabric(EventLoop& loop, fabric::Location location, LinkLayer link)
    : file_(os::create_memory_file("verbatim-fabric", sizeof(nic::HostMemory))),
      mapping_(os::Mapping::of_file(file_.get(), {0, sizeof(nic::HostMemory)})),
      memory_(initialise(mapping_, link)),
      descriptors_(loop),
      domains_(memory_),
      mads_(loop, memory_.subnet),
      keeper_(loop, std::move(location), memory_, mads_, descriptors_),
      cm_(loop, mads_, memory_),
      mad_clients_(
          mads_, memory_.processes,
          [this](fabric::HostId host, bool present) { keeper_.note_manager(host, present); }),
      nic_(memory_, add_process(), *this),
      reader_(*memory_.coherence.add_reader(nic_.self)),
      watcher_(loop, nic_, reader_),
      wire_(loop, nic_, reader_, mads_),
      outages_(loop, nic_, keeper_, watcher_),
      faults_(loop, nic_, keeper_, outages_),
      captures_(memory_, descriptors_, faults_),
      ledger_(loop, nic_, reader_, keeper_),
      departure_timer_(loop, [this] { advance_departures(); }) {
  mads_.add(wire_);
  mads_.add(mad_clients_);
}

ProcessId LiveFabric::add_process() {
  // The first free place, so that the table takes memory only for those alive at once.
  last_process_ += fabric::Processes::kMax;
  for (uint32_t index = 0; index < fabric::Processes::kMax; ++index) {
    const ProcessId id{last_process_ + index};
    fabric::Process& place = memory_.processes[id];
    if (id == ProcessId{} || place.id != ProcessId{}) continue;
    std::construct_at(&place)->id = id;
    return id;
  }
  fail(EUSERS, "4095 processes have the fabric's devices open already");
}

void LiveFabric::serve(const fabric::Attach& request, Member& member, Exchange& exchange) {
  const fabric::HostId host = keeper_.host_in(request.folder.data());
  require(member.process == ProcessId{}, "the process has attached already");
  member = {add_process(), host};
  keeper_.add(member);
  fabric::Process& process = memory_.processes[member.process];
  process.identity = {request.pid, request.sessions, host,
                      fabric::to_name(memory_.subnet.short_name(host))};
  process.program = request.program;
  wire_.follow_interface(host);
  ledger_.admit(member.process);
  faults_.admit(process);
  captures_.admit(process);
  exchange.reply.process = member.process;
  exchange.reply.host = member.host;
  exchange.to_pass = file_.get();
}

void LiveFabric::serve(const fabric::Join& request, Member& member, Exchange& exchange) {
  keeper_.serve(request, member, exchange);
  wire_.add_user(exchange.reply.host, keeper_.root_of(exchange.reply.host), exchange.received);
  faults_.note_new_host();
}

void LiveFabric::serve(const fabric::MapFabric& /*request*/, Member& /*member*/,
                       Exchange& exchange) {
  exchange.to_pass = file_.get();
}

void LiveFabric::serve(const fabric::StartOutage& request, Member& /*member*/,
                       Exchange& /*exchange*/) {
  outages_.start(request);
}

void LiveFabric::serve(const fabric::Offer& request, Member& member, Exchange& exchange) {
  descriptors_.add(member.process, request.handle, std::move(exchange.received));
}

void LiveFabric::serve(const fabric::Withdraw& request, Member& member, Exchange& /*exchange*/) {
  descriptors_.remove(member.process, request.handle);
}

void LiveFabric::serve(const fabric::Fetch& request, Member& /*member*/, Exchange& exchange) {
  const os::Fd* found = descriptors_.find(request.process, request.handle);
  require(found != nullptr, "the process or its descriptor has gone", ESRCH);
  exchange.to_pass = found->get();
}

os::Fd LiveFabric::fetch(ProcessId process, Handle handle) {
  Member nobody;
  Exchange exchange;
  serve(fabric::Fetch{process, handle}, nobody, exchange);
  return os::Fd(checked(os::sys(SYS_fcntl, exchange.to_pass, F_DUPFD_CLOEXEC, 0), "dup"));
}

void LiveFabric::serve(const fabric::Watch& request, Member& /*member*/, Exchange& /*exchange*/) {
  watcher_.watch(request.qp);
}

void LiveFabric::serve(const fabric::PostEvent& request, Member& /*member*/,
                       Exchange& /*exchange*/) {
  descriptors_.post(request);
}

void LiveFabric::serve(const fabric::OpenDomain& request, Member& member, Exchange& exchange) {
  exchange.reply.domain =
      domains_.open(member.host, member.process, request, std::move(exchange.received));
}

void LiveFabric::serve(const fabric::CloseDomain& request, Member& member, Exchange& /*exchange*/) {
  domains_.close(member.host, member.process, request.file);
}

void LiveFabric::serve(const fabric::OpenMadLine& /*request*/, Member& member, Exchange& exchange) {
  exchange.given_away = mads_.open_line(member);
  exchange.to_pass = exchange.given_away.get();
}

void LiveFabric::serve(const fabric::AddMadClient& request, Member& member, Exchange& exchange) {
  exchange.reply.client = mad_clients_.add(member, request.claim);
}

void LiveFabric::serve(const fabric::RemoveMadClient& request, Member& member,
                       Exchange& /*exchange*/) {
  mad_clients_.remove(member, request.number);
}

void LiveFabric::serve(const fabric::HoldManagerRole& request, Member& member,
                       Exchange& /*exchange*/) {
  if (request.held) {
    mad_clients_.take_manager_role(member);
  } else {
    mad_clients_.release_manager_role(member);
  }
}

void LiveFabric::serve(const fabric::BindPort& request, Member& member, Exchange& exchange) {
  exchange.reply.port = cm_.ports().bind(member, request);
}

void LiveFabric::serve(const fabric::LeasePorts& request, Member& member, Exchange& exchange) {
  exchange.reply.leased = cm_.ports().lease(member, request);
}

void LiveFabric::serve(const fabric::ListenOnPort& request, Member& member,
                       Exchange& /*exchange*/) {
  cm_.listen(member, request);
}

void LiveFabric::serve(const fabric::ReleasePort& request, Member& member, Exchange& /*exchange*/) {
  cm_.ports().release(member.process, request.handle);
}

void LiveFabric::serve(const fabric::HoldMembership& request, Member& member,
                       Exchange& /*exchange*/) {
  cm_.memberships().serve(member, request);
}

void LiveFabric::remove(Member& member) {
  ledger_.note_leaving(member);
  captures_.close(member);
  faults_.end_session(member);
  if (member.process == ProcessId{}) return;
  wire_.remove(member);
  mads_.close_line(member.process);
  keeper_.remove(member);
  departures_.try_emplace(member.process, nic_, reader_, watcher_, file_.get(), member.process);
  departure_nap_ = 100us;
  advance_departures();
}

void LiveFabric::advance_departures() {
  for (auto next = departures_.begin(); next != departures_.end();) {
    const auto current = next++;
    if (!current->second.advance()) continue;
    forget(current->first);
    departures_.erase(current);
  }
  if (departures_.empty()) return;
  departure_timer_.set_after(departure_nap_);
  departure_nap_ = std::min<os::Duration>(2 * departure_nap_, 100ms);
}

void LiveFabric::forget(ProcessId process) {
  // Peers may keep the file mapped for a long time yet.
  if (const os::Fd* file = descriptors_.find(process, Handle::kFile)) {
    os::discard(file->get(), {0, fabric::kMemoryFileBytes});
  }
  descriptors_.remove_all(process);
  domains_.close_all(process);
  ledger_.retire(process);
  memory_.processes[process].id = {};
  ++memory_.processes.departures;
  nic_.tidy();
}

}  // namespace verbatim::broker
