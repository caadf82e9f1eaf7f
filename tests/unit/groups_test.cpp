#include <gtest/gtest.h>

#include "fabric/subnet.h"
#include "unit/sparse.h"

namespace verbatim::fabric::groups_test {

constexpr Lid kLid{0xc001};
constexpr Lid kOtherLid{0xc002};

Gid group_gid(uint64_t number) { return Gid::with_prefix(0xff12'0000'0000'0000, Guid{number}); }

class Groups : public testing::Test {
 public:
  int error_of_join(uint64_t group, uint32_t qp) const {
    try {
      subnet->join(group_gid(group), kLid, QpNumber{qp});
      return 0;
    } catch (const Error& error) {
      return error.code();
    }
  }

  Sparse<Subnet> subnet;
  Gid gid = group_gid(0);
};

TEST_F(Groups, LastFromTheFirstJoinToTheLastLeave) {
  EXPECT_EQ(subnet->find_group(gid, kLid), nullptr);
  subnet->join(gid, kLid, QpNumber{2});
  subnet->join(gid, kLid, QpNumber{2});
  EXPECT_THROW(subnet->leave(gid, kLid, QpNumber{3}), Error);
  EXPECT_NE(subnet->find_group(gid, kLid), nullptr);
  subnet->leave(gid, kLid, QpNumber{2});
  EXPECT_EQ(subnet->find_group(gid, kLid), nullptr);
  EXPECT_THROW(subnet->leave(gid, kLid, QpNumber{2}), Error);
}

TEST_F(Groups, NeverMoveAMember) {
  for (const uint32_t qp : {2, 3, 4}) subnet->join(gid, kLid, QpNumber{qp});
  subnet->leave(gid, kLid, QpNumber{2});
  subnet->join(gid, kLid, QpNumber{5});
  const Group& group = *subnet->find_group(gid, kLid);
  EXPECT_EQ(group.member_count, 3);
  EXPECT_EQ(group.members[1], QpNumber{3});
  EXPECT_EQ(group.members[2], QpNumber{4});
}

TEST_F(Groups, AreNamedByLidTooOnlyOnInfiniBand) {
  subnet->join(gid, kLid, QpNumber{2});
  EXPECT_EQ(subnet->find_group(gid, kOtherLid), nullptr);
  subnet->link = LinkLayer::kRoce;
  EXPECT_NE(subnet->find_group(gid, kOtherLid), nullptr);
}

TEST_F(Groups, ReachTheirLimitsAndReuseWhatIsFreed) {
  for (uint32_t qp = 1; qp <= limits::kGroupMembers; ++qp) ASSERT_EQ(error_of_join(0, qp), 0);
  EXPECT_EQ(error_of_join(0, 9999), ENOMEM);
  for (uint32_t group = 1; group < limits::kMulticastGroups; ++group) {
    ASSERT_EQ(error_of_join(group, 2), 0);
  }
  EXPECT_EQ(error_of_join(9999, 2), ENOMEM);
  subnet->leave(group_gid(7), kLid, QpNumber{2});
  EXPECT_EQ(error_of_join(9999, 2), 0);
}

}  // namespace verbatim::fabric::groups_test
