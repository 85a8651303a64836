# The GPU simulator: a stand-in libcuda.so.1 that interprets PTX. See docs/simulator.md.

# AVX2 where this machine has it. -march=native is quicker still, but ties the build folder to one kind of CPU.
include(CheckCSourceRuns)
check_c_source_runs([[int main(void) { return !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"); }]]
                    INGOT_HOST_HAS_AVX2)
set(INGOT_SIM_TUNING "$<$<BOOL:${INGOT_HOST_HAS_AVX2}>:-march=x86-64-v3>" CACHE STRING "The simulator's -march flags")

bison_target(ptx_parser ptx/parser.y ${CMAKE_CURRENT_BINARY_DIR}/parser.c
             DEFINES_FILE ${CMAKE_CURRENT_BINARY_DIR}/parser.h)
flex_target(ptx_lexer ptx/lexer.l ${CMAKE_CURRENT_BINARY_DIR}/lexer.c)
add_flex_bison_dependency(ptx_lexer ptx_parser)

add_library(sim SHARED
    card.c counters.c fault.c launch.c module.c support.c warp.c
    decode/decode.c decode/names.c decode/slots.c decode/values.c
    driver/clique.c driver/collective.c driver/command.c driver/context.c driver/errors.c driver/event.c driver/gemm.c
    driver/handles.c driver/hazards.c driver/kernels.c driver/memory.c driver/queue.c driver/stream.c driver/tensor_map.c
    memory/flight.c memory/global.c memory/heap.c memory/mbarrier.c memory/order.c memory/request.c memory/shared.c
    memory/traffic.c
    ops/access.c ops/atomic.c ops/barrier.c ops/bulk_copy.c ops/collective.c ops/compare.c ops/control.c ops/convert.c
    ops/float.c ops/integer.c ops/matrix.c ops/mbarrier.c ops/move.c ops/warpgroup.c
    ptx/syntax.c ${BISON_ptx_parser_OUTPUTS} ${FLEX_ptx_lexer_OUTPUTS})
set_target_properties(sim PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim C_VISIBILITY_PRESET hidden)
target_include_directories(sim PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(sim SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
# Loops over a warp's lanes are written for the vectorizer, and registers are read as whatever type an op needs.
target_compile_options(sim PRIVATE -O3 ${INGOT_SIM_TUNING} -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
set_source_files_properties(ops/matrix.c PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
target_link_libraries(sim PRIVATE m Threads::Threads)
target_link_options(sim PRIVATE LINKER:--no-undefined)

if(EXISTS ${CUDA_INCLUDE_DIR}/cublas_v2.h)
    target_sources(sim PRIVATE driver/cublas.c)
    add_custom_command(TARGET sim POST_BUILD
                       COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${CMAKE_BINARY_DIR}/sim/libcublas.so.13)
endif()

if(NCCL_INCLUDE_DIR)
    target_sources(sim PRIVATE driver/nccl.c)
    set_source_files_properties(driver/nccl.c PROPERTIES COMPILE_OPTIONS -isystem${NCCL_INCLUDE_DIR})
    add_custom_command(TARGET sim POST_BUILD
                       COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${CMAKE_BINARY_DIR}/sim/libnccl.so.2)
endif()

# The simulator's own tests.
file(GLOB checks CONFIGURE_DEPENDS checks/test_*.py)
foreach(check IN LISTS checks)
    string(REGEX REPLACE "^.*/test_(.*)\\.py$" "sim-\\1" name ${check})
    if(name STREQUAL sim-nccl AND NOT NCCL_INCLUDE_DIR)
        add_skipped_test(${name} nccl.h)
    elseif(INGOT_NVRTC_LIBRARY)
        add_pytest(${name} ${check})
    else()
        add_skipped_test(${name} NVRTC)
    endif()
    set_tests_properties(${name} PROPERTIES LABELS sim
                         ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_append:${nvrtc_folder})
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT INGOT_SIM_LIBRARY=$<TARGET_FILE:sim>
                 INGOT_NVRTC=${INGOT_NVRTC_LIBRARY} TRITON_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/triton)
endforeach()
