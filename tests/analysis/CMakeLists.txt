file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_unit_tests(analysis verbatim_report ${sources})
