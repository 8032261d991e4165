# What `cmake --install` puts in place for C and C++ programs. The wheel has its own layout.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/darn)
install(TARGETS darn EXPORT darn INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS darn_tap darn_tap_alias)
install(DIRECTORY include/darn TYPE INCLUDE)
install(EXPORT darn NAMESPACE darn:: FILE darnConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(darnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/darnConfigVersion.cmake DESTINATION ${package_dir})

# Paths relative to the file itself keep working under `cmake --install --prefix`.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/darn.pc.in darn.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/darn.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
