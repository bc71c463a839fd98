# Builds spinwire with cargo, and makes installable C and C++ libraries of it. See docs/c.md.
cmake_minimum_required(VERSION 3.21)

file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(spinwire VERSION ${version} DESCRIPTION "Fast tagged messages between processes" LANGUAGES C CXX)

include(GNUInstallDirs)

set(SPINWIRE_CARGO_PROFILE release CACHE STRING "Cargo's profile: release or dev")
set(SPINWIRE_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
option(SPINWIRE_INSTALL "Whether `cmake --install` installs spinwire" ${PROJECT_IS_TOP_LEVEL})
option(SPINWIRE_BUILD_COMMAND "Whether a subproject builds spinwire::command though no target needs it" ON)

find_program(SPINWIRE_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT SPINWIRE_CARGO)
    message(FATAL_ERROR "spinwire is built by cargo, which was not found; install Rust, or set SPINWIRE_CARGO")
endif()
# Other linkers lack --force-group-allocation, or gained it lately.
find_program(SPINWIRE_LD NAMES ld.bfd ld REQUIRED)

# Before 1.0 a minor release may change the binary interface.
if(PROJECT_VERSION_MAJOR EQUAL 0)
    set(soversion 0.${PROJECT_VERSION_MINOR})
    set(compatibility SameMinorVersion)
else()
    set(soversion ${PROJECT_VERSION_MAJOR})
    set(compatibility SameMajorVersion)
endif()

get_filename_component(target_dir "${SPINWIRE_CARGO_TARGET_DIR}" ABSOLUTE BASE_DIR "${PROJECT_BINARY_DIR}")
string(REGEX REPLACE "^dev$" debug profile_dir "${SPINWIRE_CARGO_PROFILE}")
set(built "${target_dir}/${profile_dir}")

# Makes a target that runs cargo with the further arguments. Cargo decides what is out of date.
function(spinwire_cargo_target target products)
    list(TRANSFORM products PREPEND "${built}/")
    add_custom_target(${target}
        COMMAND "${SPINWIRE_CARGO}" build --locked --profile "${SPINWIRE_CARGO_PROFILE}" --target-dir "${target_dir}" ${ARGN}
        BYPRODUCTS ${products}
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
        USES_TERMINAL VERBATIM)
endfunction()

if(PROJECT_IS_TOP_LEVEL OR SPINWIRE_INSTALL)
    spinwire_cargo_target(spinwire_cargo "libspinwire.a;libspinwire_cpp.a")
    foreach(part c cpp command)
        add_custom_target(spinwire_cargo_${part})
        add_dependencies(spinwire_cargo_${part} spinwire_cargo)
    endforeach()
    set(on_demand "")
else()
    spinwire_cargo_target(spinwire_cargo_c libspinwire.a -p spinwire-c)
    spinwire_cargo_target(spinwire_cargo_cpp libspinwire_cpp.a -p spinwire-cpp)
    # Naming the C++ package builds none of it, but lets the two share their compiled dependencies.
    spinwire_cargo_target(spinwire_cargo_command "" -p spinwire-cli -p spinwire-cpp --bin spinwire)
    set(on_demand EXCLUDE_FROM_ALL)
endif()
# A test that runs the command is no dependency, so CMake cannot tell whether it is needed.
if(SPINWIRE_BUILD_COMMAND)
    set_target_properties(spinwire_cargo_command PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()

add_executable(spinwire::command IMPORTED GLOBAL)
set_target_properties(spinwire::command PROPERTIES IMPORTED_LOCATION "${built}/spinwire")
add_dependencies(spinwire::command spinwire_cargo_command)

set(system_libraries pthread dl m)

# Makes spinwire::NAME and spinwire::NAME_static. Cargo's archive becomes one object in which only
# the symbols that match `exports` are global, so that it clashes with no other Rust library.
function(spinwire_library name file archive exports language)
    set(object "${PROJECT_BINARY_DIR}/spinwire_${name}.o")
    add_custom_command(OUTPUT "${object}"
        COMMAND "${SPINWIRE_LD}" -r --force-group-allocation --whole-archive "${built}/${archive}" -o "${object}.all"
        COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=${exports}"
                --remove-section=.llvmbc --remove-section=.llvmcmd "${object}.all" "${object}"
        COMMAND "${CMAKE_COMMAND}" -E rm "${object}.all"
        DEPENDS "${built}/${archive}"
        VERBATIM)
    # Without a target of its own, both libraries would make the object at once.
    add_custom_target(spinwire_${name}_object DEPENDS "${object}")
    add_dependencies(spinwire_${name}_object spinwire_cargo_${name})

    add_library(spinwire_${name} SHARED ${on_demand} "${object}")
    set_target_properties(spinwire_${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${soversion})
    target_link_options(spinwire_${name} PRIVATE
        LINKER:--gc-sections,--as-needed,-Bsymbolic,-z,relro,-z,now,-z,noexecstack)
    add_library(spinwire_${name}_static STATIC ${on_demand} "${object}")

    foreach(variant ${name} ${name}_static)
        add_library(spinwire::${variant} ALIAS spinwire_${variant})
        add_dependencies(spinwire_${variant} spinwire_${name}_object)
        set_target_properties(spinwire_${variant} PROPERTIES
            OUTPUT_NAME ${file} EXPORT_NAME ${variant} LINKER_LANGUAGE ${language})
        target_link_libraries(spinwire_${variant} PRIVATE ${system_libraries})
        target_include_directories(spinwire_${variant} INTERFACE
            "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/bindings-${name}/include>"
            "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
        if(language STREQUAL CXX)
            target_compile_features(spinwire_${variant} INTERFACE cxx_std_20)
        endif()
    endforeach()
endfunction()

spinwire_library(c spinwire libspinwire.a "spw_*" C)
spinwire_library(cpp spinwire-cpp libspinwire_cpp.a "_ZN8spinwire3abi*" CXX)

if(SPINWIRE_INSTALL)
    include(cmake/install.cmake)
endif()
