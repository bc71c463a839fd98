# What `cmake --install` leaves. Every path in it is relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/spinwire")

install(TARGETS spinwire_c spinwire_c_static spinwire_cpp spinwire_cpp_static EXPORT spinwire)
install(DIRECTORY bindings-c/include/ bindings-cpp/include/ TYPE INCLUDE)
install(PROGRAMS "${built}/spinwire" "${built}/spinwire-bench" TYPE BIN)
install(PROGRAMS "${built}/libspinwire_provider.so" RENAME libspinwire-fi.so DESTINATION "${CMAKE_INSTALL_LIBDIR}/libfabric")

install(EXPORT spinwire NAMESPACE spinwire:: FILE spinwire-targets.cmake DESTINATION "${package_dir}")
configure_package_config_file(cmake/spinwire-config.cmake.in spinwire-config.cmake
    INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_BINDIR)
write_basic_package_version_file(spinwire-config-version.cmake COMPATIBILITY ${compatibility})
install(FILES "${PROJECT_BINARY_DIR}/spinwire-config.cmake" "${PROJECT_BINARY_DIR}/spinwire-config-version.cmake"
    DESTINATION "${package_dir}")

file(RELATIVE_PATH includes_from_pkgconfig "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN system_libraries " -l" private_libraries)
foreach(library spinwire spinwire-cpp)
    configure_file(cmake/spinwire.pc.in ${library}.pc @ONLY)
    install(FILES "${PROJECT_BINARY_DIR}/${library}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()
