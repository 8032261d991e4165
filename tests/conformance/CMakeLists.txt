# Every strategy on every backend. It skips CUDA where there is no GPU, and HIP where there are no headers.
add_executable(conformance_test conformance_test.cpp)
target_include_directories(conformance_test PRIVATE ..)
target_link_libraries(conformance_test PRIVATE darn_core darn_warnings GTest::gmock_main)
add_test(NAME conformance COMMAND conformance_test --gtest_brief=1)
if(DARN_SANITIZE STREQUAL thread)
  set_tests_properties(conformance PROPERTIES ENVIRONMENT GTEST_FILTER=*Threads*)
endif()

if(darn_has_hip)
  # darn takes a runtime that is already loaded, whatever the number in its name.
  add_library(hip_stand_in SHARED hip_stand_in.cpp)
  set_target_properties(hip_stand_in PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 4 CXX_VISIBILITY_PRESET default)
  target_link_libraries(hip_stand_in PRIVATE darn_core darn_warnings PUBLIC darn_hip_header)
  target_sources(conformance_test PRIVATE hip_test.cpp)
  target_link_libraries(conformance_test PRIVATE hip_stand_in)
endif()
