#pragma once

#include <functional>
#include <map>
#include <set>

#include "ib/sa_records.h"
#include "mad/client.h"

namespace verbatim::cm {

/// Paths and multicast groups, from the built-in manager at once or from an external SA by MADs.
/// Everything here needs a turn. An answer may come before its call returns.
class Administration : mad::Transactions::Listener {
 public:
  /// Gets a record, or else an errno value.
  template <class Record>
  using Answer = std::function<void(const Record& record, int error)>;

  explicit Administration(mad::Port& port) : port_(port) {}

  /// `wanted` has the GIDs, the partition and the service id.
  void find_path(const PathRecord& wanted, os::Duration timeout, Answer<PathRecord> answer);
  /// `wanted` has the GIDs, the partition, the Q_Key and the join state.
  void join(const MulticastMemberRecord& wanted, Answer<MulticastMemberRecord> answer);
  void leave(const MulticastMemberRecord& joined);

 private:
  using Membership = std::pair<std::array<uint8_t, 16>, uint8_t>;

  std::optional<MadAddress> external() const;
  void tell_broker(os::FunctionRef<void(fabric::Connection&)> tell) const;
  void hold(const MulticastMemberRecord& record);
  template <class Record>
  void ask(MadMethod method, SaAttribute attribute, uint64_t components, const Record& record,
           mad::Patience patience, Answer<Record> answer);
  void finish(TransactionId transaction, const Mad& response, int error);
  void received(mad::Message message) override;
  void failed(const mad::Failure& failure) override;

  mad::Port& port_;
  std::optional<mad::Client> client_;
  uint32_t last_transaction_ = 0;
  std::map<uint32_t, Answer<Mad>> waiting_;
  /// The joins that went to an external SA, which may since have come or gone.
  std::multiset<Membership> held_;
};

}  // namespace verbatim::cm
