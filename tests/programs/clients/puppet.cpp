// An RC and a UD QP that do as each line of standard input says, and answer each with one line.

#include <iostream>
#include <iterator>
#include <map>
#include <sstream>

#include "support/queue_pair.h"

namespace verbatim::test {
namespace {

const ibv_gid kGroup{
    {0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff}};
constexpr uint16_t kGroupLid = 0xc000;

class Puppet {
 public:
  Puppet() { datagrams_.connect({}); }

  std::string obey(const std::string& verb, const std::vector<uint64_t>& values) {
    if (verb == "address") return address();
    if (verb == "connect") return connect(values);
    if (verb == "write" || verb == "read") return transfer(verb == "read", values);
    if (verb == "complete") return ibv_wc_status_str(await_completion(connected_.send_cq).status);
    if (verb == "waits") return stays_empty(connected_.send_cq) ? "yes" : "no";
    if (verb == "holds") return holds(values.at(0), values.at(1));
    if (verb == "reset") return std::to_string(try_move(connected_.qp, IBV_QPS_RESET));
    if (verb == "send") return send(values.at(0), values.at(1));
    if (verb == "attach")
      return std::to_string(ibv_attach_mcast(datagrams_.qp, &kGroup, kGroupLid));
    if (verb == "received") return received();
    if (verb == "event") return ibv_event_type_str(await_event(device_.context).event_type);
    throw std::invalid_argument(verb);
  }

  void post_receives() {
    for (; posted_ < 32; ++posted_) post_receive(datagrams_.qp, datagrams_.memory.sge(0, kPage));
  }

 private:
  std::string address() const {
    ibv_port_attr port{};
    must(ibv_query_port(device_.context, kPort, &port));
    const Remote memory = connected_.memory.remote();
    return (std::ostringstream() << port.lid << ' ' << datagrams_.qp->qp_num << ' '
                                 << connected_.qp->qp_num << ' ' << memory.address << ' '
                                 << memory.rkey)
        .str();
  }

  /// The peer's address, then a timeout and a P_Key.
  std::string connect(const std::vector<uint64_t>& values) {
    ibv_qp_attr attributes =
        attributes_for(device_, {{uint16_t(values.at(0))}, uint32_t(values.at(2))});
    remote_ = {values.at(3), uint32_t(values.at(4))};
    attributes.timeout = values.at(5);
    attributes.path_mtu = IBV_MTU_1024;
    attributes.pkey_index = ibv_get_pkey_index(device_.context, kPort, htobe16(values.at(6)));
    bring_up(connected_.qp, attributes);
    return "connected";
  }

  /// A length, and the seed of what is written.
  std::string transfer(bool read, const std::vector<uint64_t>& values) {
    const ibv_sge local = connected_.memory.sge(0, values.at(0));
    if (!read) connected_.memory.write(0, pattern(local.length, values.at(1)));
    (read ? Work::read(local, remote_) : Work::write(local, remote_)).post(connected_.qp);
    return "posted";
  }

  std::string holds(size_t length, uint32_t seed) const {
    return connected_.memory.read(0, length) == pattern(length, seed) ? "yes" : "no";
  }

  /// Each LID's address handle is made once.
  std::string send(uint16_t lid, uint32_t qp) {
    ibv_ah_attr path = device_.path_to({lid});
    path.is_global = lid == kGroupLid ? 1 : 0;
    path.grh.dgid = kGroup;
    if (!handles_.contains(lid)) handles_.emplace(lid, own(ibv_create_ah(device_.pd, &path)));
    const Work work = Work::send(datagrams_.memory.sge(kPage, 100)).to(handles_.at(lid), qp);
    return ibv_wc_status_str(datagrams_.run(work));
  }

  /// The source LID of each datagram since the last time.
  std::string received() {
    std::string sources;
    while (const auto completion = poll_one(datagrams_.receive_cq)) {
      sources += (sources.empty() ? "" : " ") + std::to_string(completion->slid);
      --posted_;
    }
    return sources;
  }

  Device device_;
  Endpoint connected_{device_};
  Endpoint datagrams_{device_, {.type = IBV_QPT_UD}};
  std::map<uint16_t, Owned<ibv_ah>> handles_;
  Remote remote_{};
  int posted_ = 0;
};

TEST(Puppet, Obeys) {
  Puppet puppet;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string verb;
    words >> verb;
    puppet.post_receives();
    const std::string answer = puppet.obey(verb, {std::istream_iterator<uint64_t>(words), {}});
    std::cout << "> " << answer << std::endl;
  }
}

}  // namespace
}  // namespace verbatim::test
