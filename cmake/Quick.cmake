# For `cmake -C`: the build that takes least time, for tests.
set(CMAKE_CXX_FLAGS_RELEASE -O0 CACHE STRING "")
set(CMAKE_UNITY_BUILD ON CACHE BOOL "")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "")
