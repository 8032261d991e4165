find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# A replay runs on an allocator of its own, so it never disturbs the process's heap.
nanobind_add_module(_native NB_STATIC native.cpp)
target_link_libraries(_native PRIVATE darn_core)
target_compile_definitions(_native PRIVATE DARN_VERSION="${PROJECT_VERSION}")

install(TARGETS _native LIBRARY DESTINATION darn)
install(TARGETS darn LIBRARY DESTINATION darn/lib)

# The adapter is compiled on the user's machine, against the user's torch.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/adapters DESTINATION darn)
