find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_heap NB_STATIC NOMINSIZE heap.cpp cupy.cpp)
nanobind_add_module(_attribution NB_STATIC NOMINSIZE attribution.cpp modules.cpp)
foreach(module _heap _attribution)
  target_link_libraries(${module} PRIVATE darn)
  set_target_properties(${module} PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  target_link_options(${module} PRIVATE LINKER:--disable-new-dtags)  # so that LD_LIBRARY_PATH cannot bring an older library
endforeach()

# A replay runs on an allocator of its own, so it never disturbs the process's heap.
nanobind_add_module(_replay NB_STATIC replay.cpp)
target_link_libraries(_replay PRIVATE darn_core)
target_compile_definitions(_replay PRIVATE DARN_VERSION="${PROJECT_VERSION}")

install(TARGETS _heap _attribution _replay LIBRARY DESTINATION darn)
install(TARGETS darn darn_tap darn_tap_alias LIBRARY DESTINATION darn/lib NAMELINK_SKIP)
install(FILES darn_alloc.pth DESTINATION .)

# Unless a prebuilt adapter fits the user's torch, it is compiled on the user's machine.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/adapters DESTINATION darn)
