#include "support/peer.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  verbatim::test::Peer::run_if_spawned();
  return RUN_ALL_TESTS();
}
