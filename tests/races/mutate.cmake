# cmake -D MUTANT=<name> -D FROM=<file> -D TO=<file> -P mutate.cmake
# Copies one of the product's files with one part of the Clear protocol taken out.
file(READ ${FROM} text)

function(replace old new)
  string(FIND "${text}" "${old}" at)
  if(at EQUAL -1)
    message(FATAL_ERROR "${FROM} no longer has `${old}`: update ${CMAKE_CURRENT_LIST_FILE}")
  endif()
  string(REPLACE "${old}" "${new}" text "${text}")
  set(text "${text}" PARENT_SCOPE)
endfunction()

if(MUTANT STREQUAL "no_wait_for_fetch")
  # Clear learns of a context once it is in a cache, and so misses a fetch in flight.
  replace("!version.compare_exchange_weak(seen, seen | Guard::kFetched)" "false")
  replace("Entry* room = " "guards_[raw(id_in(stamp))].version |= Guard::kFetched; Entry* room = ")
elseif(MUTANT STREQUAL "no_hold")
  # A miss goes ahead between the Clear and the driver's write.
  replace("if ((seen & Guard::kHeld) != 0) return {nullptr, true};" "")
elseif(MUTANT STREQUAL "no_write_through")
  # The NIC changes a QP's state in its cached copy.
  replace("view.guard = &memory.coherence.guard(id);"
          "view.guard = new Guard{0, memory.coherence.guard(id).live.load()};")
elseif(MUTANT STREQUAL "no_wait_after_discard")
  replace(" || before == 0" "")
else()
  message(FATAL_ERROR "there is no mutant called ${MUTANT}")
endif()

file(WRITE ${TO} "${text}")
