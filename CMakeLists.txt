cmake_minimum_required(VERSION 3.22)
project(ingot VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE -O2) # assertions stay on
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(INGOT_WERROR "Treat warnings as errors" OFF)
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off $<$<BOOL:${INGOT_WERROR}>:-Werror>)
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=) # so that no output depends on where the checkout lies
add_compile_definitions(_GNU_SOURCE INGOT_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})

find_package(BISON 3.6 REQUIRED)
find_package(FLEX REQUIRED)
find_package(CURL REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(MD_LIBRARY md REQUIRED)
find_library(YAML_LIBRARY yaml REQUIRED)

include(cmake/libbsd_part.cmake)

# These go into every executable that ingot writes, so they are static. Like the runtime, they leave their unwind
# tables out there.
foreach(name edit tinfo bsd_part event_extra event_core http_parser jansson lzma pcre2-8 utf8proc xxhash)
    find_library(${name}_ARCHIVE lib${name}.a REQUIRED)
    list(APPEND RUNTIME_ARCHIVES ${${name}_ARCHIVE})
    set(copy ${PROJECT_BINARY_DIR}/carried-lib${name}.a)
    add_custom_command(OUTPUT ${copy} DEPENDS ${${name}_ARCHIVE}
                       COMMAND ${CMAKE_OBJCOPY} -D --remove-section=.eh_frame ${${name}_ARCHIVE} ${copy})
    list(APPEND embedded lib/lib${name}.a=${copy})
endforeach()

# Only the simulator needs the toolkit to build; ingot itself looks for NVRTC when it runs.
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR)
    file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h too_old REGEX "^#define CUDA_VERSION (.|10|11)...$")
    if(too_old)
        set(CUDA_INCLUDE_DIR CUDA_INCLUDE_DIR-NOTFOUND CACHE PATH "The folder of cuda.h" FORCE)
    endif()
endif()
if(NOT CUDA_INCLUDE_DIR)
    message(STATUS "No CUDA toolkit (12 or later): ingot will build for the CPU only, and the CUDA tests will be skipped")
endif()
# Likewise only tests need NCCL's header, which is in the toolkit, in a system package or in a wheel that torch brings.
file(GLOB nccl_wheel ${PROJECT_BINARY_DIR}/venv/lib/python*/site-packages/nvidia/nccl)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_HOME ${CUDA_INCLUDE_DIR} PATHS ${nccl_wheel} PATH_SUFFIXES include)

# The runtime: an archive, from which each executable links the parts that its plan names.
file(GLOB_RECURSE RUNTIME_SOURCES CONFIGURE_DEPENDS runtime/*.c)
set(MPI_CALLS runtime/exec/mpi/calls.c) # for the user's mpicc, so it is carried as source
list(REMOVE_ITEM RUNTIME_SOURCES ${PROJECT_SOURCE_DIR}/${MPI_CALLS})
add_library(ingot_runtime STATIC ${RUNTIME_SOURCES})
target_compile_options(ingot_runtime PRIVATE -ffunction-sections -fdata-sections)
# Unwind tables would be an eighth of it. With -g the compiler still writes them for a debugger.
target_compile_options(ingot_runtime PRIVATE -fno-asynchronous-unwind-tables)
# These run once for a command or a request, and every executable carries them.
file(GLOB compact_sources runtime/cli/*.c runtime/serve/api/*.c runtime/serve/http/*.c runtime/text/build/*.c
     runtime/text/jinja/*.c)
set_property(SOURCE ${compact_sources} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
include(cmake/included_files.cmake)
set(RUNTIME_LIBRARIES ${RUNTIME_ARCHIVES} ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_libraries(ingot_runtime PUBLIC ${RUNTIME_LIBRARIES})

# What the compiler carries inside itself.
include(cmake/embed.cmake)
file(GLOB_RECURSE carried CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} models/*.yaml templates/*.h templates/*.cuh
     compiler/inspect/page/*)
foreach(path ${carried} docs/spec.schema.json runtime/base/numbers.h runtime/exec/dtype.h runtime/exec/plan.h
        runtime/exec/lora_plan.h runtime/exec/parallel_plan.h runtime/library/ingot.h
        ${MPI_CALLS} runtime/exec/mpi/calls.h runtime/exec/mpi/job.h runtime/base/error.h)
    list(APPEND embedded ${path}=${PROJECT_SOURCE_DIR}/${path})
endforeach()
embed_files(${PROJECT_BINARY_DIR}/embedded.c ${embedded} lib/runtime.a=${PROJECT_BINARY_DIR}/libingot_runtime.a)
add_library(ingot_embedded OBJECT ${PROJECT_BINARY_DIR}/embedded.c)
add_dependencies(ingot_embedded ingot_runtime)

set(GENERATED ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${GENERATED})
bison_target(spec_parser compiler/spec/parser.y ${GENERATED}/spec_parser.c COMPILE_FLAGS -Wall)
flex_target(spec_scanner compiler/spec/scanner.l ${GENERATED}/spec_scanner.c DEFINES_FILE ${GENERATED}/spec_scanner.h)
set(PARSER_SOURCES ${BISON_spec_parser_OUTPUTS} ${FLEX_spec_scanner_OUTPUTS})
add_library(ingot_parser OBJECT ${PARSER_SOURCES})
target_include_directories(ingot_parser SYSTEM PUBLIC ${GENERATED})

# The compiler, as a library for the unit tests and as the command.
file(GLOB_RECURSE COMPILER_SOURCES CONFIGURE_DEPENDS compiler/*.c)
list(FILTER COMPILER_SOURCES EXCLUDE REGEX "/cli/main\\.c$")
add_library(ingot_compiler STATIC ${COMPILER_SOURCES})
set(COMPILER_LIBRARIES ${MD_LIBRARY} ${YAML_LIBRARY} CURL::libcurl)
target_link_libraries(ingot_compiler PUBLIC ingot_embedded ingot_parser ingot_runtime ${COMPILER_LIBRARIES})
add_executable(ingot compiler/cli/main.c)
target_link_libraries(ingot PRIVATE ingot_compiler)

include(cmake/packaging.cmake)

enable_testing()
option(BUILD_TESTING "Build the tests and the simulator" ON)
if(BUILD_TESTING)
    add_subdirectory(tests)
endif()
