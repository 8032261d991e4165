# The tap; see Note [The tap]. Building it needs no driver: it links against an empty library of that name.
set(empty ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
file(CONFIGURE OUTPUT ${empty} CONTENT "typedef int nothing;\n")

# Gives a library a soname that its file does not have.
function(add_library_named target soname)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES NO_SONAME ON SKIP_BUILD_RPATH ON LINKER_LANGUAGE C)
  target_link_options(${target} PRIVATE LINKER:-soname,${soname})
endfunction()

function(depend_on_driver target)
  add_dependencies(${target} darn_driver_name)
  target_link_options(${target} PRIVATE
                      LINKER:--push-state,--no-as-needed,$<TARGET_FILE:darn_driver_name>,--pop-state)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:darn>)
endfunction()

add_library_named(darn_driver_name libcuda.so.1 ${empty})

add_library_named(darn_tap_alias libcuda.so ${empty})
depend_on_driver(darn_tap_alias)

# Every Python process of a job loads the tap first. It has no C++ runtime, because loading the system's so
# early would keep an environment's newer one from being loaded. It changes its own soname, which relro forbids.
add_library_named(darn_tap libdarn_tap.so allocations.cpp full_card.cpp real_driver.cpp sightings.cpp streams.cpp)
depend_on_driver(darn_tap)
add_dependencies(darn_tap darn_tap_alias)
set_target_properties(darn_tap PROPERTIES UNITY_BUILD ON)
target_include_directories(darn_tap PRIVATE ../src)
target_include_directories(darn_tap SYSTEM PRIVATE ${DARN_CUDA_INCLUDE_DIR})
target_compile_options(darn_tap PRIVATE -O2 -fno-exceptions -U_GLIBCXX_ASSERTIONS -fno-sanitize=all)
target_link_libraries(darn_tap PRIVATE darn_warnings Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(darn_tap PRIVATE LINKER:--as-needed,-z,norelro,-z,nodelete,--no-undefined)
