// What a kind of device does for the core.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/base/numbers.h"
#include "runtime/exec/session.h"

// The memory of a session, by region. Weights are the model's, and count 0 here.
typedef struct SessionSizes {
    SessionLimits limits;
    int scratch_rows; // that REGION_ROWS has room for
    int page_entries; // the most in a step's extras
    uint64_t bytes[REGION_COUNT];

    // For session_open_beside: the other session's back end, and its session there. Otherwise NULL.
    const struct Backend *other_backend;
    void *other;
} SessionSizes;

// `limits` have their `step_tokens`.
SessionSizes session_sizes(const Model *model, SessionLimits limits);

// The host's side of a session. The back end allocates it, since its kernels may reach it.
typedef struct HostBuffers {
    Step *step;
    int *page_table;
    int *tokens; // of the last draw; negative where it failed
    Logprobs *logprobs;
} HostBuffers;

typedef struct Backend {
    // Fails if the machine has no such device at all. NULL where it always has.
    bool (*find)(Error *error);

    // Sets the model's `device` and `device_name`, and for several ranks its `backend` and `device_plan` too. After a
    // failure there is nothing to unload.
    bool (*load)(Model *model, DeviceChoice choice, Error *error);
    void (*unload)(Model *model);

    // Copies bytes that kernels will read to the device, and returns their address there, or NULL. They may have been
    // computed from the matrices, so it fails if those have changed. There is a block for each of the back end's ranks.
    const char *(*keep)(const Model *model, const ByteView *blocks, Error *error);
    void (*discard)(const Model *model, const char *address, size_t size);

    void *(*open)(const Model *model, const SessionSizes *sizes, HostBuffers *buffers, Error *error);
    void (*close)(void *session);

    // The threads that do a session's work, for one that is opened beside it. NULL, or returns that, on a GPU.
    struct Team *(*team)(void *session);

    // As session_submit, session_draw and session_wait, for the step in the host buffers. `submit` is done with those
    // and the extras when it returns. `wait` is NULL if the others do their work at once.
    bool (*submit)(void *session, StepExtras extras, Error *error);
    bool (*draw)(void *session, const Draw *draws, Error *error); // `draws` is NULL if all are plain
    bool (*wait)(void *session, Error *error);

    // In a pipeline, `submit` only starts a step on the earlier stages. This runs the last stage of the oldest such
    // step, which `draw` and `read` then refer to. NULL if there are no stages.
    bool (*resume)(void *session, Error *error);

    // Between steps: from the start of a region, and to a place in one.
    bool (*read)(void *session, Region region, void *to, uint64_t bytes, Error *error);
    bool (*write)(void *session, Region region, uint64_t offset, const void *from, uint64_t bytes, Error *error);

    // For a fork: copies one of a region's slots or pages to another, after all steps that were submitted.
    bool (*copy_state)(void *session, Region region, int to, int from, Error *error);

    // Reads all matrices once and does nothing else.
    bool (*read_weights)(void *session, uint64_t *bytes, Error *error);

    // As session_profile.
    bool (*profile)(void *session, KernelTime *times, Error *error);

    // A GPU's free memory, and what `open` takes of it. Both are NULL on the CPU, where only what is touched counts.
    bool (*free_bytes)(const Model *model, uint64_t *bytes, Error *error);
    uint64_t (*session_bytes)(const Model *model, const SessionSizes *sizes);
} Backend;

extern const Backend cpu_backend;

// Where a slot's entries for one pool start in the page table.
static inline size_t page_table_start(const Model *model, int slot, int pool) {
    return ((size_t)slot * model->device_plan->pool_count + pool) * divide_up(model->plan->context, PAGE_TOKENS);
}

// The size of one of a region's slots or pages. It is 0 on a rank that has none of that state.
static inline uint64_t state_bytes(const DevicePlan *plan, Region region) {
    return region == REGION_SLOTS ? plan->slot_bytes : plan->pools[region - REGION_PAGES].page_bytes;
}

// A profile has a time for each kernel, for sampling, and for each kind of collective.
static inline int profile_time_count(const DevicePlan *plan) {
    return plan->kernel_count + 1 + COLLECTIVE_KINDS;
}

static inline int collective_time_index(const DevicePlan *plan, CollectiveKind kind) {
    return plan->kernel_count + 1 + (int)kind;
}

// The first of a device's programs that takes so many rows.
static inline int program_for(const DevicePlan *plan, int rows) {
    int index = 0;
    while (plan->programs[index].max_rows < rows) index++;
    return index;
}

// `bases` has where each region starts, and `rows` is SessionSizes' `scratch_rows`.
static inline uintptr_t address_resolve(Address address, const uintptr_t bases[REGION_COUNT], int rows) {
    return bases[address.region] + address.offset * (address.region == REGION_ROWS ? rows : 1);
}

// All of a program's arguments. The caller frees them.
uintptr_t *program_resolve(const ProgramPlan *program, const uintptr_t bases[REGION_COUNT], int rows);
