#include "runtime/base/nvidia_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"

// Below a toolkit, a conda environment, a prefix that pip installs into, or a folder of Python packages. Wheels use
// nvidia/cu13/lib from CUDA 13 on, and before that a folder each, such as nvidia/cublas/lib.
#define FOLDERS "{lib64,lib,{lib/python3*/*-packages/,}nvidia/*/lib}"

// Only the interpreter can see through a wrapper or a shim. Started through a link from outside a virtual environment,
// it does not notice that environment, so each link on the way counts as a prefix too.
static const char list_python_places[] = "python3 </dev/null 2>/dev/null -c '\n"
                                         "import os, sys\n"
                                         "path = sys.executable\n"
                                         "while path:\n"
                                         "    folder = os.path.dirname(path)\n"
                                         "    print(folder + \"/..\")\n"
                                         "    path = os.path.islink(path) and os.path.join(folder, os.readlink(path))\n"
                                         "print(*sys.path, sep=\"\\n\")'";

typedef struct Search {
    NvidiaLibrary wanted;
    int newest, oldest; // versions in the file's name
    void *library;
    Error load_error; // why the first file that was found did not load; empty if there was none
} Search;

static bool ask_loader(Search *search, int flags) {
    for (int major = search->newest; major >= search->oldest && !search->library; major--) {
        char name[NAME_MAX];
        snprintf(name, sizeof name, "%s.so.%d", search->wanted.stem, major);
        search->library = dlopen(name, RTLD_NOW | flags);
    }
    return search->library != NULL;
}

static void open_match(Search *search, const char *pattern) {
    glob_t found;
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0) return;
    for (size_t i = 0; i < found.gl_pathc && !search->library; i++) {
        search->library = dlopen(found.gl_pathv[i], RTLD_NOW);
        if (!search->library && !*search->load_error.message) error_set(&search->load_error, "%s", dlerror());
    }
    globfree(&found);
}

// The place is `root` followed by `below`. A root that is NULL or empty is none.
static bool look_in(Search *search, const char *root, const char *below) {
    if (!root || !*root || strlen(root) >= PATH_MAX) return false;
    char pattern[3 * PATH_MAX], *end = pattern;
    for (const char *c = root; *c; c++) {
        if (strchr("*?[]{}\\", *c)) *end++ = '\\';
        *end++ = *c;
    }
    for (int major = search->newest; major >= search->oldest && !search->library; major--) {
        snprintf(end, PATH_MAX, "%s/" FOLDERS "/%s.so.%d", below, search->wanted.stem, major);
        open_match(search, pattern);
    }
    return search->library != NULL;
}

// Lines that are no absolute paths are passed over: the working folder, and what a wrapper may print.
static bool ask_python(Search *search) {
    FILE *places = popen(list_python_places, "re");
    if (!places) return false;
    for (char line[PATH_MAX]; !search->library && fgets(line, sizeof line, places);) {
        line[strcspn(line, "\n")] = 0;
        if (*line == '/') look_in(search, line, "");
    }
    pclose(places);
    return search->library != NULL;
}

static bool look_everywhere(Search *search) {
    return ask_loader(search, RTLD_NOLOAD) || look_in(search, getenv("CUDA_HOME"), "") ||
           look_in(search, getenv("CUDA_PATH"), "") || look_in(search, getenv("VIRTUAL_ENV"), "") ||
           look_in(search, getenv("CONDA_PREFIX"), "") || ask_loader(search, 0) ||
           look_in(search, "/usr/local/cuda", "") || look_in(search, getenv("HOME"), "/.local") ||
           look_in(search, "/usr/local", "") || ask_python(search);
}

void *nvidia_library_open(NvidiaLibrary wanted, Error *error) {
    const char *chosen = getenv(wanted.variable);
    if (chosen && *chosen) {
        void *library = dlopen(chosen, RTLD_NOW);
        if (!library) error_set(error, "%s: %s", wanted.variable, dlerror());
        return library;
    }
    Search search = {wanted, wanted.newest_major, .oldest = NVIDIA_OLDEST_MAJOR};
    if (wanted.own_major) search.newest = search.oldest = wanted.own_major;
    if (look_everywhere(&search)) return search.library;
    char versions[32], wheel_ending[16] = "";
    snprintf(versions, sizeof versions, search.newest > search.oldest ? "%d or .%d" : "%d", search.newest,
             search.oldest);
    if (wanted.own_major || wanted.newest_major < NVIDIA_NEWEST_MAJOR)
        snprintf(wheel_ending, sizeof wheel_ending, "-cu%d", wanted.newest_major);
    if (*search.load_error.message) error_set(error, "%s does not load: %s", wanted.stem, search.load_error.message);
    else
        error_set(error,
                  "there is no %s.so.%s in $CUDA_HOME, in /usr/local/cuda, on the library path or among python3's "
                  "packages; 'pip install %s%s' provides it, and %s can name the file",
                  wanted.stem, versions, wanted.wheel, wheel_ending, wanted.variable);
    return NULL;
}
