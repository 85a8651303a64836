# `cmake --install` and CPack. The compiler carries all that it needs, so the rest is documentation.
include(GNUInstallDirs)

# The manual pages are made from --help. That of a compiled model comes from the runtime with an empty plan.
add_executable(ingot-model packaging/empty_plan.c)
target_link_libraries(ingot-model PRIVATE ingot_runtime)
set_target_properties(ingot-model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${GENERATED})
foreach(program ingot ingot-model)
    add_custom_command(OUTPUT ${program}.1 DEPENDS ${program} packaging/manual-page VERBATIM
        COMMAND ${PROJECT_SOURCE_DIR}/packaging/manual-page $<TARGET_FILE:${program}> ${PROJECT_VERSION} ${program}.1)
    install(FILES ${PROJECT_BINARY_DIR}/${program}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endforeach()
add_custom_target(manual ALL DEPENDS ingot.1 ingot-model.1)

install(TARGETS ingot)
install(FILES runtime/library/ingot.h TYPE INCLUDE)
install(FILES packaging/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ingot)
install(FILES packaging/completion.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _ingot)
install(FILES packaging/completion.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d RENAME ingot.fish)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs examples models TYPE DOC PATTERN __pycache__ EXCLUDE)
install(FILES runtime/library/ingot.h DESTINATION ${CMAKE_INSTALL_DOCDIR}/runtime/library) # where the manual links to

# The notices of what is linked into every executable, where Debian keeps them.
foreach(package libbsd-dev libedit-dev libevent-dev libhttp-parser-dev libjansson-dev libjs-marked liblzma-dev
        libncurses-dev libpcre2-dev libutf8proc-dev libxxhash-dev)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences RENAME ${package} OPTIONAL)
endforeach()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiles a language model into one executable")
set(CPACK_PACKAGE_CONTACT "The ingot project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE glibc)
string(REGEX MATCH "[0-9.]+" glibc "${glibc}")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "gcc | clang, libc6-dev (>= ${glibc}), libmd0, libyaml-0-2, zlib1g, libcurl4 | libcurl4t64")
include(CPack)
