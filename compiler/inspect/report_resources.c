// Reads a kernel's registers, shared memory and spills from the assembler's part of NVRTC's log:
//
//     ptxas info    : Compiling entry function 'k03_scan' for 'sm_90a'
//     ptxas info    : Function properties for k03_scan
//     ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
//     ptxas info    : Used 56 registers, used 1 barriers, 1024 bytes smem
#include <ctype.h>
#include <stdlib.h>

#include "compiler/inspect/reporter.h"

// The assembler leaves out some figures that are 0.
static int number_before(const char *text, const char *unit) {
    const char *digits = strstr(text, unit);
    if (!digits) return 0;
    while (digits > text && isdigit((unsigned char)digits[-1])) digits--;
    return strtol(digits, NULL, 10);
}

// NULL if the log says nothing of the kernel.
static json_t *read_resources(Arena *arena, const char *log, const char *kernel_name) {
    const char *start = strstr(log, arena_format(arena, "Function properties for %s\n", kernel_name));
    const char *last_line = start ? strstr(start, " registers") : NULL;
    if (!last_line) return NULL;
    const char *own = arena_copy(arena, start, last_line + strcspn(last_line, "\n") - start);
    return json_make("{si si si si si}", "registers", number_before(own, " registers"), "static_shared_bytes",
                     number_before(own, " bytes smem"), "stack_bytes", number_before(own, " bytes stack frame"),
                     "spill_store_bytes", number_before(own, " bytes spill stores"), "spill_load_bytes",
                     number_before(own, " bytes spill loads"));
}

json_t *report_resources(const Reporter *reporter, const char *kernel_name) {
    json_t *by_target = json_object();
    FOR_EACH (target, reporter->model->targets) {
        json_t *resources = read_resources(reporter->arena, reporter->modules[target_index].log, kernel_name);
        if (resources) json_object_set_new(by_target, target.name, resources);
    }
    return by_target;
}
