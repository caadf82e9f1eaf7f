add_verbs_program(ordering_tests hostility_test.cpp litmus_test.cpp)

foreach(memory auto kernel)
  add_verbs_test(ordering.${memory} ordering_tests SEED 1 OPTIONS --atomics hca --memory ${memory})
endforeach()

add_custom_target(ordering_soak
  COMMAND ${CMAKE_COMMAND} -E env TEST_SOAK=1 ${CMAKE_CTEST_COMMAND} --output-on-failure
  DEPENDS ordering_tests USES_TERMINAL)
