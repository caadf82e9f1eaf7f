find_package(GTest REQUIRED)
include(GoogleTest)

# Each folder with a CMakeLists.txt is a suite. Sanitizer builds have only the first three.
set(suites unit races fuzz)
if(NOT VERBATIM_SANITIZE)
  list(APPEND suites support model verbs ordering memory failure trace faults mad cm programs analysis check)
endif()
foreach(suite IN LISTS suites)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${suite}/CMakeLists.txt)
    add_subdirectory(${suite})
  endif()
endforeach()
