#include "runtime/exec/cuda/collectives.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/exec/cuda/exchange.h"
#include "runtime/exec/cuda/upload.h"
#include "templates/cuda/service.h"

typedef struct GpuRank {
    Transport *transport;
    const CollectivePlan *plans;
    int group_size;
    Exchange *exchange;
    Function sum_ranks;
    DevicePointer gathered; // float [group_size][BATCH_ROWS][the widest all-reduce]
} GpuRank;

// Loading

typedef enum Sharing { OWN_CARDS, ONE_CARD_WITH_COPIES, ONE_CARD_WITH_NCCL } Sharing;

static bool read_sharing(const Transport *transport, Sharing *sharing, Error *error) {
    const char *value = getenv("INGOT_SHARE_GPU");
    if (!value || !*value || strcmp(value, "0") == 0) *sharing = OWN_CARDS;
    else if (strcmp(value, "1") == 0) *sharing = ONE_CARD_WITH_COPIES;
    else if (strcmp(value, "nccl") == 0) *sharing = ONE_CARD_WITH_NCCL;
    else return FAIL(error, "INGOT_SHARE_GPU takes 0, 1 or nccl, not '%s'", value);
    return *sharing != ONE_CARD_WITH_COPIES || transport->shares_memory ||
           FAIL(error, "INGOT_SHARE_GPU=1 needs ranks that are threads, but this executable was built with --mpi");
}

// A launcher may show each process only its own card. If it shows several the same one, NCCL refuses them.
static bool choose_card(const Driver *driver, const Transport *transport, int *ordinal, Error *error) {
    int count;
    if (!CUDA(driver, error, DeviceGetCount, &count)) return false;
    if (count == 1 && !transport->shares_memory && getenv("CUDA_VISIBLE_DEVICES")) return true;
    if (transport->local_count > 1 && *ordinal + transport->local_count > count)
        return FAIL(error, "the %d ranks on this machine need GPUs %d to %d, but the NVIDIA driver finds %d",
                    transport->local_count, *ordinal, *ordinal + transport->local_count - 1, count);
    *ordinal += transport->local_rank;
    return true;
}

static uint64_t gathered_bytes(const DevicePlan *plan, int group_size) {
    int widest = 0;
    for (int i = 0; i < plan->collective_count; i++)
        if (plan->collectives[i].kind == COLLECTIVE_ALL_REDUCE) widest = max_of(widest, plan->collectives[i].width);
    return sizeof(float) * group_size * BATCH_ROWS * widest;
}

static bool join_ranks(Gpu *gpu, Model *model, DeviceChoice choice, Error *error) {
    const Driver *driver = &gpu->driver;
    const DevicePlan *plan = &model->plan->cuda->device;
    Transport *transport = model->transport;
    GpuRank *rank = gpu->rank = malloc(sizeof *rank);
    if (!rank) return FAIL(error, "out of memory");
    *rank = (GpuRank){transport, plan->collectives, .group_size = group_ranks(model->plan->parallel->degrees)};

    Sharing sharing;
    if (!read_sharing(transport, &sharing, error) || !driver_load(&gpu->driver, error) ||
        (sharing == OWN_CARDS && !choose_card(driver, transport, &choice.ordinal, error)) ||
        !gpu_take_card(gpu, model, choice.ordinal, error) ||
        !CUDA(driver, error, ModuleGetFunction, &rank->sum_ranks, gpu->module, "sum_ranks") ||
        !CUDA(driver, error, StreamCreate, &gpu->stream, STREAM_NON_BLOCKING))
        return false;
    gpu->sharers = sharing == OWN_CARDS ? 1 : transport->local_count;
    gpu->lacks_graphs = sharing == ONE_CARD_WITH_COPIES;
    rank->exchange = (sharing == ONE_CARD_WITH_COPIES ? copy_exchange_open
                                                      : nccl_exchange_open)(gpu, transport, rank->group_size, error);
    return rank->exchange && upload_weights(gpu, model, device_choice_threads(choice), error) &&
           gpu_allocate(gpu, &rank->gathered, gathered_bytes(plan, rank->group_size), error);
}

static bool load(Gpu *gpu, Model *model, DeviceChoice choice, Error *error) {
    return join_ranks(gpu, model, choice, error) || transport_fail(model->transport, error);
}

static void unload(Gpu *gpu) {
    GpuRank *rank = gpu->rank;
    if (!rank) return;
    if (gpu->context) gpu->driver.CtxSetCurrent(gpu->context);
    if (rank->exchange) rank->exchange->close(rank->exchange);
    if (rank->gathered) gpu->driver.MemFree(rank->gathered);
    if (gpu->stream) gpu->driver.StreamDestroy(gpu->stream);
    free(rank);
}

// Launching

// NCCL's order of adding depends on the size of the message. So a step that promises the same bits in any batch gathers
// the ranks' values, and each rank adds them up itself.
static bool all_reduce(const Gpu *gpu, const CollectiveLaunches *run, Error *error) {
    const GpuRank *rank = gpu->rank;
    Exchange *exchange = rank->exchange;
    const uintptr_t *arguments = run->addresses + run->launches->first_argument;
    DevicePointer input = arguments[COLLECTIVE_INPUT], result = arguments[COLLECTIVE_RESULT];
    int width = rank->plans[run->launches->index].width;
    if (run->rows > BATCH_ROWS && exchange->all_reduce)
        return exchange->all_reduce(exchange, input, result, (size_t)run->rows * width, error);

    for (int row = 0; row < run->rows; row += BATCH_ROWS) {
        uint64_t offset = sizeof(float) * row * width;
        int count = min_of(BATCH_ROWS, run->rows - row) * width;
        SumArguments sum = {(const float *)rank->gathered,
                            (float *)(result + offset),
                            (const int *)run->stage_rows,
                            rank->group_size,
                            count,
                            row,
                            width};
        LaunchConfig config = {
            {divide_up(count, SERVICE_THREADS), 1, 1}, {SERVICE_THREADS, 1, 1}, .stream = gpu->stream};
        if (!exchange->all_gather(exchange, input + offset, rank->gathered, count, error) ||
            !gpu_launch(gpu, rank->sum_ranks, config, false, &sum, error))
            return false;
    }
    return true;
}

static bool transfer(const GpuRank *rank, CollectiveKind kind, const CollectiveLaunches *run, Error *error) {
    Transfer transfers[MAX_RANKS];
    for (int i = 0; i < run->count; i++) {
        CollectivePlan plan = rank->plans[run->launches[i].index];
        int argument =
            run->launches[i].first_argument + (kind == COLLECTIVE_SEND ? COLLECTIVE_INPUT : COLLECTIVE_RESULT);
        transfers[i] = (Transfer){run->addresses[argument], (size_t)run->rows * plan.width, plan.peer};
    }
    return rank->exchange->transfer(rank->exchange, kind, transfers, run->count, error);
}

// Threads share the driver. One that allocates or loads a kernel, as libraries do at first, may hold the others up
// until its GPU is idle. So it must not have left a collective there that waits for one of them.
static bool launch(const Gpu *gpu, const CollectiveLaunches *run, Error *error) {
    const GpuRank *rank = gpu->rank;
    CollectiveKind kind = rank->plans[run->launches->index].kind;
    bool waits = run->is_first_use && rank->transport->shares_memory;
    return (kind == COLLECTIVE_ALL_REDUCE ? all_reduce(gpu, run, error) : transfer(rank, kind, run, error)) &&
           (!waits || CUDA(&gpu->driver, error, StreamSynchronize, gpu->stream));
}

// Waiting

static bool check(const Gpu *gpu, Error *error) {
    return gpu->rank->exchange->check(gpu->rank->exchange, error);
}

static bool begin_wait(const Gpu *gpu, Error *error) {
    Exchange *exchange = gpu->rank->exchange;
    if (!check(gpu, error)) return false;
    if (exchange->begin_wait) exchange->begin_wait(exchange);
    return true;
}

// Each rank reports to rank 0, which then answers all.
static bool barrier(Transport *transport, Error *error) {
    ByteView nothing = BYTES_OF("");
    char room;
    if (transport->rank)
        return transport->send(transport, CHANNEL_VALUES, 0, nothing, error) &&
               transport->receive(transport, CHANNEL_VALUES, 0, &room, 0, error);
    bool ok = true;
    for (int peer = 1; ok && peer < transport->rank_count; peer++)
        ok = transport->receive(transport, CHANNEL_VALUES, peer, &room, 0, error);
    for (int peer = 1; ok && peer < transport->rank_count; peer++)
        ok = transport->send(transport, CHANNEL_VALUES, peer, nothing, error);
    return ok;
}

static bool meet(const Gpu *gpu, Error *error) {
    Transport *transport = gpu->rank->transport;
    return !transport->shares_memory ||
           (CUDA(&gpu->driver, error, StreamSynchronize, gpu->stream) && barrier(transport, error));
}

const GpuCollectives gpu_collectives = {load, unload, launch, begin_wait, check, meet};
