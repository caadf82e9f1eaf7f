file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_unit_tests(analysis verbatim_report ${sources})

add_custom_target(analysis_soak
  COMMAND analysis_tests --gtest_also_run_disabled_tests --gtest_filter=Memory.* USES_TERMINAL)
