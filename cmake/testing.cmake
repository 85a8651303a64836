# The kinds of test. One that lacks something is still listed, and CTest reports it as skipped, with the reason.

set(INGOT_PYTHON ${PROJECT_BINARY_DIR}/venv/bin/python CACHE FILEPATH "A Python with tests/requirements.txt installed")
find_library(CMOCKA_LIBRARY cmocka)

set(SANITIZERS -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=address,undefined)
check_c_source_compiles("int main(void) { return 0; }" INGOT_HAS_SANITIZERS)
unset(CMAKE_REQUIRED_FLAGS)

# add_command_test(NAME COMMAND...)
function(add_command_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1800 ENVIRONMENT INGOT_BUILD=${PROJECT_BINARY_DIR})
endfunction()

function(add_skipped_test name need)
    add_command_test(${name} sh -c "echo 'SKIPPED needs ${need}' && exit 77")
endfunction()

# add_pytest(NAME PATH). Python is looked for when the test runs, since scripts/test installs it after the build.
function(add_pytest name path)
    add_command_test(${name} sh -c [[
        # Without bytecode, importing torch and transformers takes many times as long.
        unset PYTHONDONTWRITEBYTECODE
        export PYTHONPYCACHEPREFIX="$INGOT_BUILD/pycache"
        if ! "$0" -c 'import pytest' 2>/dev/null
        then echo "SKIPPED needs $0 with pytest, which scripts/test installs" && exit 77
        fi
        exec "$0" -m pytest -q --durations=10 "$1"]] ${INGOT_PYTHON} ${path})
    set_tests_properties(${name} PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# The runtime and the compiler once more. The archive that this compiler embeds is still the plain one.
if(CMOCKA_LIBRARY AND INGOT_HAS_SANITIZERS)
    add_library(ingot_sanitized STATIC ${RUNTIME_SOURCES} ${COMPILER_SOURCES} ${PARSER_SOURCES})
    target_compile_options(ingot_sanitized PUBLIC ${SANITIZERS} -O1 -g1)
    target_link_options(ingot_sanitized PUBLIC ${SANITIZERS})
    target_link_libraries(ingot_sanitized PUBLIC ingot_embedded ${COMPILER_LIBRARIES} ${RUNTIME_LIBRARIES})
    target_include_directories(ingot_sanitized SYSTEM PUBLIC ${GENERATED})
    set_target_properties(ingot_sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    add_dependencies(ingot_sanitized ingot_parser) # or both would run bison
endif()

function(add_cmocka_program name source library)
    if(NOT CMOCKA_LIBRARY)
        add_skipped_test(${name} cmocka)
    elseif(NOT TARGET ${library})
        add_skipped_test(${name} "the C compiler to have ASan and UBSan")
    else()
        add_executable(${name} ${source})
        target_compile_options(${name} PRIVATE ${ARGN})
        target_link_libraries(${name} PRIVATE ${library} ${CMOCKA_LIBRARY})
        add_command_test(${name} $<TARGET_FILE:${name}>)
    endif()
    set_tests_properties(${name} PROPERTIES LABELS unit)
endfunction()

# add_unit_test(NAME SOURCE [COMPILE_OPTION...]) adds NAME and NAME-sanitized.
function(add_unit_test name source)
    add_cmocka_program(${name} ${source} ingot_compiler ${ARGN})
    set(CMAKE_EXPORT_COMPILE_COMMANDS OFF) # or clang-tidy would read each file twice
    add_cmocka_program(${name}-sanitized ${source} ingot_sanitized ${ARGN})
endfunction()

# add_fuzz_test(NAME SOURCE CORPUS). With INGOT_FUZZ the program is a fuzzer, and otherwise it only replays.
option(INGOT_FUZZ "Link the fuzz targets with libFuzzer, which needs Clang" OFF)
if(INGOT_FUZZ)
    target_compile_options(ingot_sanitized PUBLIC -fsanitize=fuzzer-no-link)
endif()

function(add_fuzz_test name source corpus)
    if(NOT TARGET ingot_sanitized)
        add_skipped_test(${name} "cmocka, and the C compiler to have ASan and UBSan")
        return()
    endif()
    set(folder ${PROJECT_SOURCE_DIR}/tests/fuzz)
    add_executable(${name} ${source} ${folder}/refusal.c $<$<NOT:$<BOOL:${INGOT_FUZZ}>>:${folder}/replay.c>)
    target_link_options(${name} PRIVATE LINKER:--wrap=exit)
    target_link_libraries(${name} PRIVATE ingot_sanitized $<$<BOOL:${INGOT_FUZZ}>:-fsanitize=fuzzer>)
    add_command_test(${name} $<TARGET_FILE:${name}> ${corpus} $<$<BOOL:${INGOT_FUZZ}>:-runs=0>)
    set_tests_properties(${name} PROPERTIES LABELS unit)
endfunction()
