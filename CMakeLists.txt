cmake_minimum_required(VERSION 3.22)
project(darn VERSION 0.2.0 DESCRIPTION "A GPU memory allocator that stitches its holes" LANGUAGES C CXX)

option(DARN_TESTS "Build the C++ tests" OFF)
option(DARN_PYTHON "Build the Python package's native module" OFF)
option(DARN_WERROR "Treat warnings as errors" OFF)
set(DARN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ${PROJECT_IS_TOP_LEVEL})

if(DARN_SANITIZE)
  add_compile_options(-fsanitize=${DARN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${DARN_SANITIZE})
endif()

# A month of requests can add up to more than 2^63 bytes, so the totals in the statistics wrap.
add_compile_options(-fwrapv -fno-plt)

add_library(darn_warnings INTERFACE)
target_compile_options(darn_warnings INTERFACE -Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers
                                               $<$<BOOL:${DARN_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
include(cmake/CudaHeader.cmake)
include(cmake/HipHeader.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
set(api_sources ${core_sources})
list(FILTER api_sources INCLUDE REGEX "/src/api/c_[a-z_]+\\.cpp$")
list(REMOVE_ITEM core_sources ${api_sources})
if(NOT darn_has_hip)
  list(FILTER core_sources EXCLUDE REGEX "/src/driver/hip/")
endif()

add_library(darn_core STATIC ${core_sources})
target_include_directories(darn_core PUBLIC include src)
target_include_directories(darn_core SYSTEM PRIVATE ${DARN_CUDA_INCLUDE_DIR})
target_link_libraries(darn_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS} PRIVATE darn_warnings)
if(DARN_TESTS)  # preconditions and the ranks of locks
  target_compile_definitions(darn_core PUBLIC DARN_CHECKED)
endif()
if(darn_has_hip)
  target_link_libraries(darn_core PRIVATE darn_hip_header)
endif()
if(DARN_NVTX_INCLUDE_DIR)
  target_include_directories(darn_core SYSTEM PRIVATE ${DARN_NVTX_INCLUDE_DIR})
  target_compile_definitions(darn_core PRIVATE DARN_HAS_NVTX)
endif()

# One translation unit for every few files builds three times faster. The vendors' backends have names in common.
file(GLOB vendor_sources src/driver/*/*.cpp)
set_source_files_properties(${vendor_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(darn_core PROPERTIES UNITY_BUILD ON)
endif()

# The one heap of a process lives here, so the library is never unloaded.
add_library(darn SHARED ${api_sources})
add_library(darn::darn ALIAS darn)
set_target_properties(darn PROPERTIES SOVERSION 1)
target_include_directories(darn PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(darn PRIVATE DARN_VERSION="${PROJECT_VERSION}")
target_link_libraries(darn PRIVATE darn_core darn_warnings)
target_link_options(darn PRIVATE LINKER:-z,nodelete LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/darn.map)

add_subdirectory(tap)

if(DARN_PYTHON)
  add_subdirectory(python)
else()
  include(cmake/Install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_executable(instructions EXCLUDE_FROM_ALL bench/instructions.cpp)
  target_link_libraries(instructions PRIVATE darn_core darn_warnings)
endif()

if(DARN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
