// Causal attention for long spans, in tiles of queries and keys on tensor cores. The grid is persistent.
//
// It has two forms, which differ in how they fetch and multiply tiles. They share their tasks, the readers of pages and
// the softmax.
#pragma once

#include "templates/cuda/attend_warpgroups.cuh"
#include "templates/cuda/attend_warps.cuh"

// Kernel: warpgroup_stages, which is 0 if the head does not suit wgmma.
template <class Kernel>
INLINE void attend_tiles(const void *arguments, const Step *step, AttendInputs in, float *workspace,
                         unsigned *counters) {
    using Form = Either<HAS_WARPGROUPS && Kernel::warpgroup_stages != 0, AttendWarpgroups<Kernel>, AttendWarps<Kernel>>;
    release_successor();
    Form::run(step, in, {arguments, workspace, counters});
}
