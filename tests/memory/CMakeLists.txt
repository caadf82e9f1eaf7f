add_verbs_program(memory_tests
  blocked_calls_test.cpp concurrency_test.cpp held_pages_test.cpp hooks_test.cpp mappings_test.cpp
  routes_test.cpp sandbox_test.cpp scale_test.cpp sharing.cpp)
target_include_directories(memory_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_library(advice_hook SHARED advice_hook.cpp)
target_link_libraries(memory_tests PRIVATE advice_hook)

# With `shared`, ibv_reg_mr itself moves the pages, so a test knows when that happens.
add_verbs_test(memory.hazards memory_tests OPTIONS --memory shared ARGS --gtest_filter=-*Route.*)
foreach(route Auto Shared Kernel)
  string(TOLOWER ${route} option)
  add_verbs_test(memory.${option} memory_tests
    OPTIONS --memory ${option} ARGS --gtest_filter=AnyRoute.*:${route}Route.*)
endforeach()
