# Tests are found by their names. See docs/testing.md.
include(${PROJECT_SOURCE_DIR}/cmake/testing.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/included_files.cmake)

set(vector_sets avx2 avx512 avx512bf16)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags -mfma -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
set(avx512bf16_flags ${avx512_flags} -mavx512bf16)
set(amx_flags ${avx512bf16_flags} -mamx-tile -mamx-bf16)

# FOLDER/NAME_test.c is the cmocka program FOLDER-NAME.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(source IN LISTS sources)
    string(REGEX REPLACE "^(.*)/(.*)_test\\.c$" "\\1-\\2" name ${source})
    if(name MATCHES "-(driver|nccl)$" AND NOT CUDA_INCLUDE_DIR)
        add_skipped_test(${name} "the CUDA toolkit")
    elseif(name MATCHES "-nccl$" AND NOT NCCL_INCLUDE_DIR)
        add_skipped_test(${name} nccl.h)
    elseif(name MATCHES "-nccl$")
        add_unit_test(${name} ${source} -isystem${NCCL_INCLUDE_DIR} -isystem${CUDA_INCLUDE_DIR})
    elseif(name MATCHES "-driver$")
        add_unit_test(${name} ${source} -isystem${CUDA_INCLUDE_DIR})
    elseif(name MATCHES "-vec$")
        add_unit_test(${name}-portable ${source})
        foreach(set IN LISTS vector_sets)
            add_unit_test(${name}-${set} ${source} ${${set}_flags})
        endforeach()
    else()
        add_unit_test(${name} ${source})
    endif()
endforeach()

# FOLDER/test_*.py are together the test FOLDER: in one run of pytest, they share the models that they compile.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
    add_pytest(${folder} ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
endforeach()
set_tests_properties(numerics PROPERTIES COST 1000) # the longest start first
set_tests_properties(cli experts lora qualification quant PROPERTIES COST 500)
set_tests_properties(sass serve shipping tuning PROPERTIES COST 200)
set_tests_properties(chat compatibility hub inspect text PROPERTIES COST 100)

# fuzz/NAME_fuzz.c is the program fuzz-NAME, whose test replays fuzz/corpus/NAME.
file(GLOB sources CONFIGURE_DEPENDS fuzz/*_fuzz.c)
foreach(source IN LISTS sources)
    string(REGEX REPLACE "^.*/(.*)_fuzz\\.c$" "\\1" name ${source})
    add_fuzz_test(fuzz-${name} ${source} ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/corpus/${name})
endforeach()

# For tests/bench/compare: one program for each instruction set that has arithmetic worth a ceiling.
foreach(set IN LISTS vector_sets ITEMS amx)
    add_executable(ceilings-${set} bench/ceilings.c)
    target_compile_options(ceilings-${set} PRIVATE ${${set}_flags})
    target_link_libraries(ceilings-${set} PRIVATE ingot_runtime Threads::Threads)
endforeach()

add_executable(grammar_driver grammar/driver.c)
target_link_libraries(grammar_driver PRIVATE ingot_runtime)
add_executable(reply_driver chat/reply_driver.c)
target_link_libraries(reply_driver PRIVATE ingot_compiler)
add_executable(tokenizer_driver gguf/tokenizer_driver.c)
target_link_libraries(tokenizer_driver PRIVATE ingot_compiler)
# The tests link this one into their models.
add_library(speculation_driver STATIC speculation/driver.c speculation/take_back_driver.c)

# So that the compiler's warnings and clang-tidy reach it.
find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
    add_library(mpi_calls OBJECT ${PROJECT_SOURCE_DIR}/${MPI_CALLS})
    target_link_libraries(mpi_calls PRIVATE MPI::MPI_C)
endif()

if(CUDA_INCLUDE_DIR)
    find_library(INGOT_NVRTC_LIBRARY nvrtc HINTS ${CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
    get_filename_component(nvrtc_folder ${INGOT_NVRTC_LIBRARY} DIRECTORY) # NVRTC loads its built-ins by name alone
    find_library(INGOT_NVRTC_BUILTINS nvrtc-builtins HINTS ${nvrtc_folder})
    if(INGOT_NVRTC_LIBRARY AND INGOT_NVRTC_BUILTINS)
        add_library(quick_nvrtc MODULE quick/nvrtc.c)
        target_include_directories(quick_nvrtc SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
        target_link_options(quick_nvrtc PRIVATE LINKER:--no-as-needed)
        target_link_libraries(quick_nvrtc PRIVATE ${INGOT_NVRTC_LIBRARY} ${INGOT_NVRTC_BUILTINS} ${CMAKE_DL_LIBS})
    endif()
    add_subdirectory(sim)
else()
    add_custom_target(sim)
    add_skipped_test(sim "the CUDA toolkit")
endif()
