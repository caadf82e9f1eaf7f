file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_verbs_program(verbs_tests ${sources})
set_target_properties(verbs_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

foreach(link ib roce)
  foreach(memory shared kernel)
    add_verbs_test(verbs.${link}.${memory} verbs_tests
      OPTIONS --link ${link} --memory ${memory} ARGS --gtest_filter=-Exhaustion.*)
  endforeach()
endforeach()
add_verbs_test(verbs.hca_atomics verbs_tests OPTIONS --atomics hca ARGS --gtest_filter=*Atomic*)
add_verbs_test(verbs.hostile.shared verbs_tests SEED 1
  OPTIONS --atomics hca ARGS --gtest_filter=-Exhaustion.*)
add_verbs_test(verbs.hostile.kernel verbs_tests SEED 2
  OPTIONS --link roce --memory kernel ARGS --gtest_filter=-Exhaustion.*)
set(not_on_the_wire
  # These count on a request having arrived by the end of its post.
  RandomVerbs.* CompletionQueues.* ExtendedCq.* Unreliable.*
  NotReady.AWaitingSendFailsIfItsRegionGoes NotReady.AWaitingSendEndsWithItsQp
  Datagrams.AreDroppedIfNobodyTakesThem ReplyOrder.NoThread*
  # A PSN that is just behind makes a duplicate, which is acknowledged.
  Silence.FollowsAWrongSequenceNumber
  # A listening host has one address, and shares it with no other.
  Adapter.* *AnotherHost* Datagrams.*TheirPath*
  # These are long, and have little to do with the link.
  Exhaustion.* Limits.* *QueuesWrapManyTimes* Channels.KeepEveryEvent*)
list(JOIN not_on_the_wire : not_on_the_wire)
add_verbs_test(verbs.wire verbs_tests MIRRORED ARGS --gtest_filter=-${not_on_the_wire})
add_verbs_test(verbs.exhaustion verbs_tests ARGS --gtest_filter=Exhaustion.*)
set_tests_properties(verbs.hostile.shared verbs.hostile.kernel verbs.exhaustion
  PROPERTIES TIMEOUT 900)  # For the soak.

add_custom_target(verbs_soak
  COMMAND ${CMAKE_COMMAND} -E env TEST_SOAK=1 ${CMAKE_CTEST_COMMAND} --output-on-failure
  DEPENDS verbs_tests USES_TERMINAL)
