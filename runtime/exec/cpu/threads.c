#include "runtime/exec/cpu/threads.h"

#include "runtime/base/cores.h"
#include "runtime/exec/parallel/transport.h"

// A step of so many rows takes about as long to compute as to read its weights. With more, every processor helps.
enum { MOST_DECODING_ROWS = 4 };

// A thread with less to read in a kernel saves no more time than the barrier costs: a few microseconds. Each FEW_ROWS
// rows count as one reading.
enum { LEAST_THREAD_BYTES = 32 << 10, FEW_ROWS = 8 };

void cpu_threads_fit(CpuThreads *threads, int64_t kernel_bytes) {
    threads->most_for_few_rows = (int)min_of(threads->count, 1 + kernel_bytes / LEAST_THREAD_BYTES);
    threads->decoding_count = topology_decoding_threads(&threads->topology, threads->most_for_few_rows);
}

// A rank is always given a count, and by default that is its whole share of the cores.
void cpu_threads_choose(CpuThreads *threads, const Model *model, DeviceChoice choice) {
    const Transport *transport = model->transport;
    int count = device_choice_threads(choice), sharers = transport ? transport->core_sharers : 1;
    *threads = (CpuThreads){count, count, .most_for_few_rows = count};
    cpu_set_t allowed;
    if (cores_given() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    topology_read(&threads->topology, "/sys/devices", &allowed);
    if (transport) topology_keep_part(&threads->topology, transport->local_rank % sharers, sharers);
    int launches = model->plan->cpu.device.programs->stage_starts[STAGE_COUNT];
    if (transport ? count == cores_available() / sharers : !choice.threads)
        cpu_threads_fit(threads, (int64_t)model->plan->own_matrix_bytes / max_of(1, launches));
}

Team *cpu_threads_start(const CpuThreads *threads, Error *error) {
    return cores_given() ? team_start(threads->count, NULL, NULL, 0, error)
                         : team_start_adaptive(threads->count, &threads->topology, error);
}

int cpu_threads_for_step(const CpuThreads *threads, int rows) {
    if (rows <= MOST_DECODING_ROWS) return threads->decoding_count;
    return (int)min_of(threads->count, threads->most_for_few_rows * divide_up(rows, FEW_ROWS));
}
