# An archive of what libedit needs from libbsd. The whole would also replace functions of glibc, such as getentropy.
find_library(bsd_ARCHIVE libbsd.a REQUIRED)
set(bsd_part_ARCHIVE ${PROJECT_BINARY_DIR}/libbsd_part.a)
if(${bsd_ARCHIVE} IS_NEWER_THAN ${bsd_part_ARCHIVE} OR ${CMAKE_CURRENT_LIST_FILE} IS_NEWER_THAN ${bsd_part_ARCHIVE})
    execute_process(COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -u strlcpy -u strunvis -u strvis -u vis
                            ${bsd_ARCHIVE} -o bsd_part.o
                    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND ${CMAKE_AR} rcsD ${bsd_part_ARCHIVE} bsd_part.o
                    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
endif()
