# A user's project, which the tests copy out of the checkout. It fetches spinwire if SOURCE is set.
cmake_minimum_required(VERSION 3.21)
project(consumer C CXX)

if(SOURCE)
    include(FetchContent)
    FetchContent_Declare(spinwire SOURCE_DIR "${SOURCE}")
    FetchContent_MakeAvailable(spinwire)
else()
    find_package(spinwire 0.1 REQUIRED)
endif()

set(LANGUAGES c cpp CACHE STRING "Whose examples to build")
foreach(language ${LANGUAGES})
    add_library(${language}_object OBJECT hello.${language})
    target_link_libraries(${language}_object PRIVATE spinwire::${language})
    foreach(variant ${language} ${language}_static)
        add_executable(${variant} $<TARGET_OBJECTS:${language}_object>)
        target_link_libraries(${variant} PRIVATE spinwire::${variant})
    endforeach()
endforeach()

file(GENERATE OUTPUT command CONTENT "$<TARGET_FILE:spinwire::command>")
