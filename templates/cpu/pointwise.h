// The graph's pointwise operations. The ones that run over every activation are vector code; the rest call libm.
#pragma once

#include "templates/cpu/vec.h"

// e^x = 2^k * e^r with |r| <= ln(2) / 2, by Taylor's series: within two units in the last place. Results that would be
// subnormal are zero, and those above 2^127.5 infinite.
INLINE vec op_exp(vec x) {
    const vec rounder = splat(0x1.8p23f); // adding it leaves the nearest integer in the lowest bits
    vec bounded = op_min(op_max(x, splat(-88.0f)), splat(89.0f));
    vec shifted = multiply_add(bounded, splat(1.44269504f), rounder), k = shifted - rounder;
    vec r = multiply_add(k, splat(2.12194440e-4f), multiply_add(k, splat(-0.693359375f), bounded));
    vec series = multiply_add(r, splat(1.0f / 5040), splat(1.0f / 720));
    series = multiply_add(r, series, splat(1.0f / 120));
    series = multiply_add(r, series, splat(1.0f / 24));
    series = multiply_add(r, series, splat(1.0f / 6));
    series = multiply_add(r, series, splat(0.5f));
    series = multiply_add(r, series, splat(1));
    series = multiply_add(r, series, splat(1));
    return series * (vec)(((bits)shifted + 127) << 23); // k = -127 gives zero and k = 128 infinity
}

INLINE vec op_sigmoid(vec x) {
    return 1 / (1 + op_exp(-x));
}

INLINE vec op_silu(vec x) {
    return x / (1 + op_exp(-x));
}

INLINE vec by_lane(float function(float), vec x) {
    for (int i = 0; i < LANES; i++) x[i] = function(x[i]);
    return x;
}

INLINE vec op_softplus(vec x) {
    return choose(x > 20, x, by_lane(log1pf, op_exp(x)));
}

#define op_floor(x) by_lane(floorf, x)
#define op_log(x) by_lane(logf, x)
#define op_sqrt(x) by_lane(sqrtf, x)
#define op_sin(x) by_lane(sinf, x)
#define op_cos(x) by_lane(cosf, x)
#define op_tanh(x) by_lane(tanhf, x)
#define op_erf(x) by_lane(erff, x)
