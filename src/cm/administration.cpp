#include "cm/administration.h"

#include "cm/sa_request.h"
#include "subnet/directory.h"

namespace verbatim::cm {
namespace {

using Member = MulticastMemberRecord;

constexpr mad::Patience kJoinPatience{std::chrono::seconds(1), 2};

Member::JoinState state_of(const Member& member) { return Member::JoinState(member.join_state()); }

}  // namespace

std::optional<MadAddress> Administration::external() const {
  return subnet::external_administrator(port_.driver().memory().subnet, port_.driver().host_id());
}

template <class Record>
void Administration::ask(MadMethod method, SaAttribute attribute, uint64_t components,
                         const Record& record, mad::Patience patience, Answer<Record> answer) {
  const MadAddress administrator = external().value_or(MadAddress{});
  if (administrator.lid == Lid{}) return answer({}, ENETDOWN);
  if (!client_) client_.emplace(port_, mad::Client::Options{}, static_cast<Listener&>(*this));
  const Mad mad = sa_request(method, attribute, components, record, ++last_transaction_);
  client_->transactions().send(mad::Message::of({mad, administrator}), patience, os::Clock::now());
  waiting_[last_transaction_] = [answer = std::move(answer)](const Mad& response, int error) {
    answer(response.read<Record>(SaHeader::kRecordOffset), error);
  };
}

void Administration::find_path(const PathRecord& wanted, os::Duration timeout,
                               Answer<PathRecord> answer) {
  if (!external()) {
    const driver::Driver& driver = port_.driver();
    const std::optional<PathRecord> path = subnet::find_path(
        driver.memory().subnet, driver.host_id(), wanted.destination_gid, wanted.pkey);
    return answer(path.value_or(PathRecord{}), path ? 0 : EHOSTUNREACH);
  }
  PathRecord query = wanted;
  query.reversible_and_count = PathRecord::kIsReversible | 1;
  constexpr uint64_t kComponents = PathRecord::kServiceId | PathRecord::kDestinationGid |
                                   PathRecord::kSourceGid | PathRecord::kReversible |
                                   PathRecord::kPathCount | PathRecord::kPKey;
  constexpr uint32_t kTries = 2;
  const os::Duration each = std::max<os::Duration>(timeout / kTries, std::chrono::milliseconds(1));
  ask(MadMethod::kGet, SaAttribute::kPath, kComponents, query, {each, kTries - 1},
      std::move(answer));
}

void Administration::join(const Member& wanted, Answer<Member> answer) {
  if (!external()) {
    Member joined{};
    try {
      joined = subnet::join_group(port_.driver().broker(), wanted.group_gid, wanted.qkey,
                                  state_of(wanted));
    } catch (const Error& error) {
      return answer({}, error.code());
    }
    joined.scope_and_state = wanted.scope_and_state;
    return answer(joined, 0);
  }
  // Held before the SA is asked, so that another process's leave cannot undo the join.
  const bool named = wanted.group_gid != Gid{};
  if (named) hold(wanted);
  const auto answered = [this, named, wanted, answer = std::move(answer)](Member joined,
                                                                          int error) {
    joined.scope_and_state = wanted.scope_and_state;
    if (named && error != 0) leave(wanted);
    if (!named && error == 0) hold(joined);
    answer(joined, error);
  };
  ask<Member>(MadMethod::kSet, SaAttribute::kMulticastMember, Member::kToCreate, wanted,
              kJoinPatience, answered);
}

void Administration::hold(const Member& record) {
  held_.emplace(record.group_gid.bytes, record.join_state());
  tell_broker([&](fabric::Connection& broker) {
    broker.ask(fabric::HoldMembership{record, true});
  });
}

void Administration::leave(const Member& joined) {
  tell_broker([&](fabric::Connection& broker) {
    if (held_.extract({joined.group_gid.bytes, joined.join_state()})) {
      broker.ask(fabric::HoldMembership{joined, false});
    } else {
      subnet::leave_group(broker, joined.group_gid, state_of(joined));
    }
  });
}

/// These also run on the agent's thread and in destructors, where nobody could take an error.
void Administration::tell_broker(os::FunctionRef<void(fabric::Connection&)> tell) const {
  try {
    tell(port_.driver().broker());
  } catch (const Error&) {
    // The broker has gone, and its groups with it.
  }
}

void Administration::finish(TransactionId transaction, const Mad& response, int error) {
  if (const auto waiter = waiting_.extract(static_cast<uint32_t>(transaction))) {
    waiter.mapped()(response, error);
  }
}

void Administration::received(mad::Message message) {
  const Mad response = message.head();
  // Linux reports every refusal of the SA's so.
  finish(response.header.transaction, response, response.header.status == 0 ? 0 : EINVAL);
}

void Administration::failed(const mad::Failure& failure) {
  finish(failure.header.transaction, {}, ETIMEDOUT);
}

}  // namespace verbatim::cm
