file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_verbs_program(faults_tests ${sources})
target_compile_definitions(faults_tests PRIVATE VERBATIM_BINARY="${PROJECT_BINARY_DIR}/bin/verbatim")

foreach(link ib roce)
  set(log ${CMAKE_CURRENT_BINARY_DIR}/${link}.log)
  add_verbs_test(faults.${link} faults_tests OPTIONS --link ${link} --log-file ${log})
  set_property(TEST faults.${link} APPEND PROPERTY ENVIRONMENT TEST_LOG=${log})
endforeach()
