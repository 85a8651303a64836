#include "tests/sim/driver/command.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tests/sim/driver/hazards.h"
#include "tests/sim/memory/heap.h"
#include "tests/sim/module.h"

const Handle *pinned_allocation(u64 pointer) {
    const Handle *handle = NULL;
    while ((handle = handle_after(PINNED_HANDLE, handle)) && pointer - (u64)handle->object >= handle->bytes) {
    }
    return handle;
}

CUresult kernel_check(const Kernel *kernel, const char *call) {
    for (const Handle *handle = NULL; (handle = handle_after(MODULE_HANDLE, handle));) {
        const Module *module = handle->object;
        if ((u64)kernel - (u64)module->kernels.items >= module->kernels.count * sizeof *kernel) continue;
        if (handle->device == current_device) return CUDA_SUCCESS;
        return fault(CUDA_ERROR_INVALID_HANDLE, "%s: kernel %s is of device %d, used on device %d", call,
                     kernel->function->name, handle->device, current_device);
    }
    return fault(CUDA_ERROR_INVALID_HANDLE, "%s: %p is not a kernel of a loaded module", call, (const void *)kernel);
}

static CUresult check_device_range(const Command *command, u64 address) {
    if (heap_find(address, command->bytes)) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_INVALID_VALUE, "%s: %s", command->call, heap_explain(address, command->bytes).text);
}

static CUresult check_host_range(const Command *command, u64 pointer) {
    if (!pointer || is_device_address(pointer))
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: 0x%" PRIx64 " is a %s, not a host pointer", command->call, pointer,
                     pointer ? "device address" : "null pointer");
    if (!command->pinned) return CUDA_SUCCESS;
    const Handle *allocation = pinned_allocation(pointer);
    if (allocation && command->bytes <= (u64)allocation->object + allocation->bytes - pointer) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_INVALID_VALUE, "%s: out of bounds: the pinned memory is too short, or was freed",
                 command->call);
}

CUresult command_check(const Command *command) {
    u64 target = command->target, source = command->source;
    switch (command->kind) {
    case LAUNCH: TRY(kernel_check(command->launch.kernel, command->call)); return launch_check(&command->launch);
    case UPLOAD: TRY(check_device_range(command, target)); return check_host_range(command, source);
    case DOWNLOAD: TRY(check_device_range(command, source)); return check_host_range(command, target);
    case GEMM: return gemm_check(&command->gemm, command->call);
    case COLLECTIVE: return collective_check(&command->collective);
    case RECORD: return handle_check(EVENT_HANDLE, command->event, command->call);
    case DEVICE_COPY:
        if (ranges_overlap(source, command->bytes, target, command->bytes))
            return fault(CUDA_ERROR_INVALID_VALUE, "%s: the source and the target overlap", command->call);
        TRY(check_device_range(command, source));
        return check_device_range(command, target);
    default:
        if (target % command->element_bytes) return fault(CUDA_ERROR_INVALID_VALUE, "%s: misaligned", command->call);
        return check_device_range(command, target);
    }
}

static CUresult run_launch(const Command *command, Overlap *overlap) {
    u32 first_block = launch_next_serial();
    TRY(launch_run(&command->launch, overlap));
    return hazards_check_launch(command, first_block);
}

CUresult command_run(const Command *command, Overlap *overlap) {
    switch (command->kind) {
    case LAUNCH: return run_launch(command, overlap);
    case UPLOAD: heap_write(command->target, (const void *)command->source, command->bytes); break;
    case DOWNLOAD: heap_read((void *)command->target, command->source, command->bytes); break;
    case DEVICE_COPY: heap_copy(command->target, command->source, command->bytes); break;
    case FILL: heap_fill(command->target, &command->element, command->element_bytes, command->bytes); break;
    case RECORD: event_reach(command->event, command->ticket); break;
    case GEMM: gemm_run(&command->gemm); break;
    case COLLECTIVE: TRY(collective_run(&command->collective)); break;
    }
    *overlap = (Overlap){0}; // only a kernel can overlap with a kernel
    return CUDA_SUCCESS;
}

Command command_clone(const Command *command) {
    Command clone = *command;
    if (command->kind == LAUNCH)
        clone.launch.parameters = duplicate(command->launch.parameters, command->launch.kernel->parameter_bytes);
    if (command->kind == COLLECTIVE)
        clone.collective.operations =
            duplicate(command->collective.operations, command->collective.count * sizeof(Operation));
    return clone;
}

void command_release(Command *command) {
    free(command->launch.parameters);
    free(command->collective.operations);
    free(command->hazards.items);
}

void commands_clear(Commands *commands) {
    for (size_t i = 0; i < commands->count; i++) command_release(&commands->items[i]);
    free(commands->items);
    *commands = (Commands){0};
}

static u64 hash_source(const Command *command) {
    const u8 *source = (const u8 *)command->source;
    u64 hash = 0, done = 0;
    for (u64 word; done + sizeof word <= command->bytes; done += sizeof word) {
        memcpy(&word, source + done, sizeof word);
        hash = ((hash << 23 | hash >> 41) ^ word) * 0x9e3779b97f4a7c15;
    }
    for (; done < command->bytes; done++) hash = hash * 257 + source[done];
    return hash;
}

void command_note_source(Command *command) {
    if (command->kind == UPLOAD && command->pinned) command->source_hash = hash_source(command);
}

CUresult command_check_source(const Command *command) {
    if (command->kind != UPLOAD || !command->pinned || command->source_hash == hash_source(command))
        return CUDA_SUCCESS;
    return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: the host changed the source before it had waited for the copy",
                 command->call);
}
