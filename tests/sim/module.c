#include "tests/sim/module.h"

#include <stdlib.h>

#include "tests/sim/card.h"
#include "tests/sim/memory/heap.h"

static bool is_machine_code(const char *image) {
    return !strncmp(image, "\177ELF", 4) || !strncmp(image, "\x50\xed\x55\xba", 4); // a cubin or a fat binary
}

// PTX 9.0 came with CUDA 13.0, and the minor numbers go in step, except that PTX 8.6 to 8.8 came one release late.
static int driver_needed(int ptx_version) {
    int late = ptx_version >= 86 && ptx_version <= 88;
    return (ptx_version / 10 + 4) * 1000 + (ptx_version % 10 + late) * 10;
}

static CUresult parse(Syntax *syntax, const char *text) {
    if (!syntax_parse(syntax, text)) {
        SourceLine source = syntax_line(syntax, syntax->error_line);
        return fault(CUDA_ERROR_INVALID_PTX, "PTX line %d: %s\n    %.*s", syntax->error_line, syntax->error,
                     source.length, source.text);
    }
    if (driver_needed(syntax->version) > settings_driver_version())
        return decline(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "PTX %d.%d is too new for driver version %d",
                       syntax->version / 10, syntax->version % 10, settings_driver_version());
    if (!card_runs(settings.card, syntax->target))
        return decline(CUDA_ERROR_NO_BINARY_FOR_GPU, "an sm_%d card cannot run PTX for %s", settings.card->arch,
                       syntax->target);
    return CUDA_SUCCESS;
}

static CUresult initialize(const Module *module, const ModuleVariable *placed) {
    const Variable *variable = placed->variable;
    u32 element_bytes = type_bytes(variable->type), zero = 0;
    heap_fill(placed->address, &zero, 1, variable_bytes(variable));
    u64 index = 0;
    for (const Operand *element = variable->initializer; element; element = element->next, index++) {
        const ModuleVariable *pointee = element->name ? module_variable(module, element->name) : NULL;
        if (index == variable->elements || (element->name && !pointee))
            return fault(CUDA_ERROR_INVALID_PTX, "the initializer of %s is too long or names no variable",
                         variable->name);
        u64 bits = literal_bits(element, variable->type) + (pointee ? pointee->address : 0);
        heap_write(placed->address + index * element_bytes, &bits, element_bytes);
    }
    return CUDA_SUCCESS;
}

static CUresult place_variables(Module *module) {
    for (const Variable *variable = module->syntax.variables; variable; variable = variable->next) {
        if (variable->space != GLOBAL && variable->space != CONSTANT) continue;
        u64 address = heap_allocate(max_of(1, variable_bytes(variable)), false);
        if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
        *APPEND(module->variables) = (ModuleVariable){variable, address};
    }
    CUresult status = CUDA_SUCCESS;
    for (size_t i = 0; i < module->variables.count && !status; i++)
        status = initialize(module, &module->variables.items[i]);
    return status;
}

static CUresult add_kernel(Module *module, const Function *function) {
    Kernel *kernel = APPEND(module->kernels);
    *kernel = (Kernel){.module = module, .function = function, .max_dynamic_shared_bytes = -1};
    for (const Variable *parameter = function->parameters; parameter; parameter = parameter->next) {
        u32 begin = round_up(kernel->parameter_bytes, variable_alignment(parameter));
        kernel->parameter_bytes = begin + variable_bytes(parameter);
        *APPEND(kernel->parameters) = (Extent){begin, kernel->parameter_bytes};
    }
    if (kernel->parameter_bytes <= MAX_PARAMETER_BYTES) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_INVALID_PTX, "kernel %s, PTX line %d: %u bytes of parameters, past the limit of %d",
                 function->name, function->line, kernel->parameter_bytes, MAX_PARAMETER_BYTES);
}

CUresult module_load(Module **loaded, const void *image) {
    if (is_machine_code(image)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    Module *module = allocate(sizeof *module);
    CUresult status = parse(&module->syntax, image);
    if (!status) status = place_variables(module);
    for (const Function *function = module->syntax.functions; function && !status; function = function->next)
        if (function->is_entry) status = add_kernel(module, function);
    if (status) module_unload(module);
    else *loaded = module;
    return status;
}

static void release_kernel(Kernel *kernel) {
    for (size_t i = 0; i < kernel->register_files.count; i++) free(kernel->register_files.items[i]);
    free(kernel->register_files.items);
    free(kernel->shared_variables.items);
    free(kernel->constants.items);
    free(kernel->ops.items);
    free(kernel->parameters.items);
}

void module_unload(Module *module) {
    for (size_t i = 0; i < module->kernels.count; i++) release_kernel(&module->kernels.items[i]);
    for (size_t i = 0; i < module->variables.count; i++) heap_free(module->variables.items[i].address);
    free(module->kernels.items);
    free(module->variables.items);
    arena_release(&module->syntax.arena);
    free(module);
}

Kernel *module_kernel(Module *module, const char *name) {
    for (size_t i = 0; i < module->kernels.count; i++)
        if (!strcmp(module->kernels.items[i].function->name, name)) return &module->kernels.items[i];
    return NULL;
}

const ModuleVariable *module_variable(const Module *module, const char *name) {
    for (size_t i = 0; i < module->variables.count; i++)
        if (!strcmp(module->variables.items[i].variable->name, name)) return &module->variables.items[i];
    return NULL;
}
