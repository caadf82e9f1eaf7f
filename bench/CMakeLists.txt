if(VERBATIM_SANITIZE)
  return()
endif()

find_package(benchmark REQUIRED)
add_executable(limits limits.cpp)
target_link_libraries(limits PRIVATE benchmark::benchmark_main)
add_library(second_thread MODULE second_thread.cpp)
add_executable(connections connections.cpp)
target_link_libraries(connections PRIVATE rdmacm ibverbs)

add_custom_target(benchmarks)
add_dependencies(benchmarks verbatim verbatim_preload idle limits second_thread connections)
