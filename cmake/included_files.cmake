# What sources take in with INCLUDE_FILE. Each folder that compiles them includes this.
function(source_includes source)
    set_source_files_properties(${PROJECT_SOURCE_DIR}/${source} PROPERTIES OBJECT_DEPENDS "${ARGN}")
endfunction()

find_file(MARKED_JS marked.min.js PATHS /usr/share/javascript/marked REQUIRED DOC "marked 4 or later, for browsers")
file(GLOB page_files ${PROJECT_SOURCE_DIR}/runtime/serve/page/*)
source_includes(runtime/serve/http/page.c ${page_files} ${MARKED_JS})
set_property(SOURCE ${PROJECT_SOURCE_DIR}/runtime/serve/http/page.c PROPERTY COMPILE_DEFINITIONS MARKED_JS="${MARKED_JS}")

source_includes(runtime/text/build/config.c ${PROJECT_SOURCE_DIR}/models/common/tokenizer-classes.json)
source_includes(compiler/gguf/tokenizer_keys.c ${PROJECT_SOURCE_DIR}/models/common/pre-tokenizers.json)
