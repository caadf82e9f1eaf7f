find_program(SPIN spin REQUIRED)

# Searches clear.pml exhaustively with `macro` defined. Spin writes its verifier where it runs.
function(add_model_check name macro optimisation expected)
  set(directory ${CMAKE_CURRENT_BINARY_DIR}/${name})
  configure_file(clear.pml ${directory}/clear.pml COPYONLY)
  add_test(NAME model.${name} WORKING_DIRECTORY ${directory}
    COMMAND ${SPIN} -D${macro} -run ${optimisation} -DSAFETY clear.pml)
  set_tests_properties(model.${name} PROPERTIES TIMEOUT 120
    PASS_REGULAR_EXPRESSION "${expected}"
    FAIL_REGULAR_EXPRESSION "max search depth too small;out of memory")
endfunction()

add_model_check(ours_has_no_counterexample OURS -O1 "errors: 0\n")

foreach(flaw PUBLISHED NO_WAIT_FOR_FETCH NO_HOLD NO_WRITE_THROUGH
    NO_BARRIER NO_EVICTION_BARRIER NO_SHARED_COUNTER NO_WAIT_AFTER_DISCARD)
  string(TOLOWER ${flaw} name)
  add_model_check(${name}_has_a_counterexample ${flaw} -O0 "pan:1: assertion violated")
endforeach()

add_model_check(reaches_a_merged_miss WITNESS_MERGE -O0 "assertion violated 0 ")
add_model_check(reaches_a_reused_place WITNESS_REUSE -O0 "assertion violated +!\\(discarded\\)")
