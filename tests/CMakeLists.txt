find_package(GTest QUIET)
if(NOT TARGET GTest::gmock_main)
  message(FATAL_ERROR "The C++ tests need GoogleTest. On Debian or Ubuntu, install libgmock-dev.")
endif()

# The core on the fake driver and on the host backend.
file(GLOB core_tests CONFIGURE_DEPENDS */*.cpp)
list(FILTER core_tests EXCLUDE REGEX "/tests/(api|conformance|gpu)/[^/]+$")
add_executable(core_test ${core_tests})
target_include_directories(core_test PRIVATE .)
target_link_libraries(core_test PRIVATE darn_core darn_warnings GTest::gmock_main)
target_precompile_headers(core_test PRIVATE <gmock/gmock.h>)
add_test(NAME core COMMAND core_test --gtest_brief=1)

# The shared library, through its public headers alone.
file(GLOB api_tests CONFIGURE_DEPENDS api/*.cpp api/*.c)
add_executable(api_test ${api_tests})
target_link_libraries(api_test PRIVATE darn darn_warnings GTest::gmock_main)
add_test(NAME api COMMAND api_test --gtest_brief=1)

add_subdirectory(conformance)
