# Small programs and libraries of our own. The harness finds them with Installation.client().
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/clients)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/clients)

add_executable(idle clients/idle.cpp)
target_link_libraries(idle PRIVATE ibverbs)
