#include "runtime/exec/cpu/instruction_set.h"

#include <cpuid.h>
#include <stdio.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *instruction_set_name(InstructionSet isa) {
    static const char *const names[ISA_COUNT] = {"portable", "avx2", "avx512", "avx512bf16", "amx"};
    return names[isa];
}

InstructionSet instruction_set_named(const char *name) {
    InstructionSet isa = 0;
    while (isa < ISA_COUNT && strcasecmp(name, instruction_set_name(isa)) != 0) isa++;
    return isa;
}

// Linux gives a process the tile registers only when asked, from 5.16 on.
static bool obtain_amx(void) {
    enum { BF16_AND_TILES = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax, ebx, ecx, edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    return (edx & BF16_AND_TILES) == BF16_AND_TILES && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

// Each set needs those before it.
bool instruction_set_runs_here(InstructionSet isa) {
    unsigned eax, ebx, ecx = 0, edx;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && ecx & bit_F16C;
    bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vnni");
    return (isa < ISA_AVX2 || avx2) && (isa < ISA_AVX512 || avx512) &&
           (isa < ISA_AVX512_BF16 || __builtin_cpu_supports("avx512bf16")) && (isa < ISA_AMX || obtain_amx());
}

bool instruction_set_choose(const CpuPlan *plan, const char *wanted, InstructionSet *chosen, Error *error) {
    char built[sizeof INSTRUCTION_SET_NAMES] = "";
    for (int isa = 0, length = 0; isa < ISA_COUNT; isa++)
        if (plan->kernels[isa])
            length +=
                snprintf(built + length, sizeof built - length, length ? ", %s" : "%s", instruction_set_name(isa));
    if (!wanted) {
        for (int isa = ISA_COUNT; isa-- > 0;)
            if (plan->kernels[isa] && instruction_set_runs_here(isa)) return *chosen = isa, true;
        return FAIL(error, "this machine cannot run the kernels that the model was built with (--cpu-isa %s)", built);
    }
    *chosen = instruction_set_named(wanted);
    if (*chosen == ISA_COUNT)
        return FAIL(error, "unknown instruction set '%s'; the known ones are " INSTRUCTION_SET_NAMES, wanted);
    if (!plan->kernels[*chosen])
        return FAIL(error, "the model was built without the %s kernels (--cpu-isa %s)", wanted, built);
    return instruction_set_runs_here(*chosen) || FAIL(error, "this machine cannot run the %s kernels", wanted);
}

// Zen 3 decodes a quarter faster with two streams and 1 KiB, and Zen 4's 512-bit kernels up to a fifth with 2 KiB. Zen
// 5, and the AVX2 kernels elsewhere, need the longer way.
Streaming instruction_set_streaming(InstructionSet isa) {
    enum { ZEN_3_OR_4 = 0x19 };
    unsigned eax = 0, ebx, ecx, edx;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    unsigned family = (eax >> 8 & 0xf) + (eax >> 20 & 0xff);
    bool is_zen_3_or_4 = __builtin_cpu_is("amd") && family == ZEN_3_OR_4;
    if (is_zen_3_or_4 && !__builtin_cpu_supports("avx512f")) return (Streaming){2, 1024};
    return (Streaming){1, is_zen_3_or_4 && isa >= ISA_AVX512 ? 2048 : 8192};
}
