file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_verbs_program(mad_tests ${sources})
target_link_libraries(mad_tests PRIVATE ibumad)

add_verbs_test(mad.ib mad_tests ARGS --gtest_filter=-Roce.*)
add_verbs_test(mad.roce mad_tests OPTIONS --link roce ARGS --gtest_filter=-InfiniBand.*)
