add_verbs_program(memory_tests
  blocked_calls_test.cpp concurrency_test.cpp forks_test.cpp held_pages_test.cpp hooks_test.cpp
  mappings_test.cpp routes_test.cpp sandbox_test.cpp scale_test.cpp sharing.cpp)
set_target_properties(memory_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
add_library(other_library SHARED other_library.cpp)
target_link_libraries(memory_tests PRIVATE other_library verbatim_memory)
add_library(locking_allocator MODULE locking_allocator.cpp)
add_dependencies(memory_tests locking_allocator)
target_compile_definitions(memory_tests PRIVATE LOCKING_ALLOCATOR="$<TARGET_FILE:locking_allocator>")

# With `shared`, ibv_reg_mr itself moves the pages, so a test knows when that happens.
add_verbs_test(memory.hazards memory_tests OPTIONS --memory shared ARGS --gtest_filter=-*Route.*)
foreach(route Auto Shared Kernel)
  string(TOLOWER ${route} option)
  add_verbs_test(memory.${option} memory_tests
    OPTIONS --memory ${option} ARGS --gtest_filter=AnyRoute.*:${route}Route.*)
endforeach()
