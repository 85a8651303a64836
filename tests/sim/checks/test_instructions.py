"""Single instructions on awkward values, against the definitions in the PTX manual written out in Python."""

import itertools
import math
import re
from fractions import Fraction

import numpy as np
import pytest
from gpu import from_bf16

THREADS = 1024

# Inputs a, b and c are there in every width; the instruction writes one of d16, d32, d64 and p. With `halved` set, odd
# lanes branch past it, which takes the interpreter's other path and must leave their result at 0.
KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.entry run(.param .u64 inputs, .param .u64 results, .param .u32 halved) {
    .reg .b16 a16, b16, c16, d16;
    .reg .b32 a32, b32, c32, d32, t, mask;
    .reg .b64 a64, b64, c64, d64, at;
    .reg .pred p, q, skip;
    mov.u32 t, %tid.x;
    ld.param.u64 at, [inputs];
    mad.wide.u32 at, t, 24, at;
    ld.global.b16 a16, [at];  ld.global.b16 b16, [at+8];  ld.global.b16 c16, [at+16];
    ld.global.b32 a32, [at];  ld.global.b32 b32, [at+8];  ld.global.b32 c32, [at+16];
    ld.global.b64 a64, [at];  ld.global.b64 b64, [at+8];  ld.global.b64 c64, [at+16];
    mov.b16 d16, 0;  mov.b32 d32, 0;  mov.b64 d64, 0;  mov.pred p, 0;
    ld.param.u32 mask, [halved];
    and.b32 mask, mask, t;
    setp.ne.u32 skip, mask, 0;
    @skip bra done;
    INSTRUCTION;
done:
    @p mov.b64 d64, 1;
    ld.param.u64 at, [results];
    mad.wide.u32 at, t, 8, at;
    st.global.bWIDTH [at], dWIDTH;
}
"""

INTEGERS = [0, 1, 5, 31, 32, -1, 70, 0x8123, 0x80000000, 0x8000000000000000, 0x9E3779B97F4A7C15]
FLOATS = [0.0, -0.0, 1.5, -2.5, 1 / 3, 1.00390625, 65520.0, -3e9, 3e-6, math.inf, math.nan]
FORMATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}


def width(kind):
    return int(re.sub(r"\D", "", kind))


def encode(value, kind):
    if kind == "bf16":
        bits = encode(value, "f32")
        return 0x7FFF if math.isnan(value) else round(Fraction(bits, 1 << 16))
    if kind in FORMATS:
        return int(np.array(value).astype(FORMATS[kind]).view(f"u{width(kind) // 8}"))
    return int(value) % (1 << width(kind))


def decode(bits, kind):
    bits %= 1 << width(kind)
    if kind == "bf16":
        return np.float64(from_bf16(np.array([bits]))[0])
    if kind in FORMATS:
        return np.float64(np.array(bits, f"u{width(kind) // 8}").view(FORMATS[kind]))
    return bits - (bits >> (width(kind) - 1) << width(kind)) if kind[0] == "s" else bits


def quotient(a, b):
    return int(Fraction(a, b)) if b else None


def field(value, position, length, signed=False):
    position, length = position & 0xFF, length & 0xFF
    bits = value >> position & ((1 << length) - 1)
    return bits - (bits >> (length - 1) << length) if signed and length else bits


def insert(a, b, position, length):
    mask = ((1 << length) - 1) << (position & 0xFF)
    return b & ~mask | a << (position & 0xFF) & mask


def permute(a, b, c):
    selectors = [field(c, 4 * i, 4) for i in range(4)]
    chosen = [field(b << 32 | a, 8 * (selector & 7), 8) for selector in selectors]
    return sum((byte if selectors[i] < 8 else byte // 128 * 255) << 8 * i for i, byte in enumerate(chosen))


def clamp(value, lowest, highest):
    return min(max(value, lowest), highest)


def whole(value, rounding, lowest, highest):
    return None if math.isnan(value) else clamp(rounding(clamp(float(value), -1e30, 1e30)), lowest, highest)


def exactly(expression, *values):
    """Unspecified unless the values are finite and the result, whose sign would be in doubt, is not zero."""
    return (expression(*map(Fraction, values)) or None) if all(map(math.isfinite, values)) else None


def toward(limit, exact, kind="f32"):
    """Rounds to the neighbour on the side of `limit`."""
    if exact is None:
        return None
    nearest = FORMATS[kind](float(exact))
    overshot = math.isinf(nearest) or min(limit, Fraction(float(nearest))) < exact < max(
        limit, Fraction(float(nearest))
    )
    return np.nextafter(nearest, FORMATS[kind](limit)) if overshot else nearest


def extreme(choose, a, b):
    return choose([x for x in (a, b) if not math.isnan(x)] or [a], key=lambda x: (x, math.copysign(1, x)))


# The instruction, the types of its result and inputs, and its meaning (None where that is unspecified).
CASES = [
    ("add.s16 d16, a16, b16", "s16 s16", lambda a, b, c: a + b),
    ("sub.s64 d64, a64, b64", "s64 s64", lambda a, b, c: a - b),
    ("abs.s16 d16, a16", "s16 s16", lambda a, b, c: abs(a)),
    ("neg.s32 d32, a32", "s32 s32", lambda a, b, c: -a),
    ("min.s16 d16, a16, b16", "s16 s16", lambda a, b, c: min(a, b)),
    ("max.u64 d64, a64, b64", "u64 u64", lambda a, b, c: max(a, b)),
    ("mul.hi.s16 d16, a16, b16", "s16 s16", lambda a, b, c: a * b >> 16),
    ("mul.hi.s32 d32, a32, b32", "s32 s32", lambda a, b, c: a * b >> 32),
    ("mul.hi.u64 d64, a64, b64", "u64 u64", lambda a, b, c: a * b >> 64),
    ("mul.wide.s16 d32, a16, b16", "s32 s16", lambda a, b, c: a * b),
    ("mul.wide.u32 d64, a32, b32", "u64 u32", lambda a, b, c: a * b),
    ("mad.lo.s64 d64, a64, b64, c64", "s64 s64", lambda a, b, c: a * b + c),
    ("mad.wide.s32 d64, a32, b32, -7", "s64 s32", lambda a, b, c: a * b - 7),
    ("div.s32 d32, a32, b32", "s32 s32", lambda a, b, c: quotient(a, b)),
    ("div.u32 d32, a32, b32", "u32 u32", lambda a, b, c: quotient(a, b)),
    ("div.s64 d64, a64, b64", "s64 s64", lambda a, b, c: quotient(a, b)),
    ("rem.s32 d32, a32, b32", "s32 s32", lambda a, b, c: a - b * quotient(a, b) if b else None),
    ("rem.u16 d16, a16, b16", "u16 u16", lambda a, b, c: a % b if b else None),
    ("shl.b32 d32, a32, b32", "u32 u32", lambda a, b, c: a << min(b, 32)),
    ("shl.b64 d64, a64, b32", "u64 u64", lambda a, b, c: a << min(b % 2**32, 64)),
    ("shr.u32 d32, a32, b32", "u32 u32", lambda a, b, c: a >> b),
    ("shr.s16 d16, a16, 3", "s16 s16", lambda a, b, c: a >> 3),
    ("shr.s64 d64, a64, b32", "s64 s64", lambda a, b, c: a >> b % 2**32),
    ("shf.l.wrap.b32 d32, a32, b32, c32", "u32 u32", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    ("shf.r.clamp.b32 d32, a32, b32, c32", "u32 u32", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    ("bfe.u32 d32, a32, b32, c32", "u32 u32", field),
    ("bfe.s32 d32, a32, b32, c32", "s32 s32", lambda a, b, c: field(a, b, c, signed=True)),
    ("bfe.s64 d64, a64, b32, c32", "s64 s64", lambda a, b, c: field(a, b, c, signed=True)),
    ("bfi.b32 d32, a32, b32, c32, 9", "u32 u32", lambda a, b, c: insert(a, b, c, 9)),
    ("bfi.b64 d64, a64, b64, c32, 40", "u64 u64", lambda a, b, c: insert(a, b, c, 40)),
    ("prmt.b32 d32, a32, b32, c32", "u32 u32", permute),
    ("lop3.b32 d32, a32, b32, c32, 0xea", "u32 u32", lambda a, b, c: a & b | c),
    ("lop3.b32 d32, a32, b32, c32, 0x9a", "u32 u32", lambda a, b, c: a & ~b ^ c),
    ("popc.b64 d32, a64", "u32 u64", lambda a, b, c: a.bit_count()),
    ("clz.b32 d32, a32", "u32 u32", lambda a, b, c: 32 - a.bit_length()),
    ("brev.b32 d32, a32", "u32 u32", lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
    ("bfind.s32 d32, a32", "s32 s32", lambda a, b, c: max(a, ~a).bit_length() - 1),
    ("add.cc.u32 d32, a32, b32; addc.u32 d32, c32, 0", "u32 u32", lambda a, b, c: c + (a + b >> 32)),
    ("sub.cc.u32 d32, a32, b32; subc.u32 d32, c32, 0", "u32 u32", lambda a, b, c: c - (a < b)),
    ("mov.b64 d64, {a16, b16, c16, a16}", "u64 u16", lambda a, b, c: a | b << 16 | c << 32 | a << 48),
    ("mov.b64 {_, _, d16, _}, a64", "u16 u64", lambda a, b, c: a >> 32),
    ("ld.global.s8 d64, [at]", "s64 s8", lambda a, b, c: a),
    ("setp.lt.s16 p, a16, b16", "u64 s16", lambda a, b, c: a < b),
    ("setp.hs.u64 p, a64, b64", "u64 u64", lambda a, b, c: a >= b),
    ("setp.eq.s32 q, a32, 1; setp.gt.and.s32 q|p, b32, c32, !q", "u64 s32", lambda a, b, c: b <= c and a != 1),
    ("setp.le.u32 q, a32, b32; selp.b64 d64, 3, -4, q", "s64 u32", lambda a, b, c: 3 if a <= b else -4),
    ("setp.ne.f32 p, a32, b32", "u64 f32", lambda a, b, c: a < b or a > b),
    ("setp.ltu.f32 p, a32, b32", "u64 f32", lambda a, b, c: not a >= b),
    ("setp.ge.f64 p, a64, b64", "u64 f64", lambda a, b, c: a >= b),
    ("setp.gt.f16 p, a16, b16", "u64 f16", lambda a, b, c: a > b),
    ("cvt.s32.s8 d32, a16", "s32 s8", lambda a, b, c: a),
    ("cvt.s16.u32 d32, a32", "s32 s16", lambda a, b, c: a),
    ("cvt.u64.s16 d64, a16", "u64 s16", lambda a, b, c: a),
    ("cvt.sat.s8.s32 d16, a32", "s16 s32", lambda a, b, c: clamp(a, -128, 127)),
    ("cvt.sat.u32.s64 d32, a64", "u32 s64", lambda a, b, c: clamp(a, 0, 2**32 - 1)),
    ("cvt.rn.f32.u32 d32, a32", "f32 u32", lambda a, b, c: float(a)),
    ("cvt.rz.f32.s64 d32, a64", "f32 s64", lambda a, b, c: toward(0, a)),
    ("cvt.rzi.s32.f32 d32, a32", "s32 f32", lambda a, b, c: whole(a, math.trunc, -(2**31), 2**31 - 1) or 0),
    ("cvt.rni.u8.f32 d16, a32", "u16 f32", lambda a, b, c: whole(a, round, 0, 255)),
    ("cvt.rmi.s64.f64 d64, a64", "s64 f64", lambda a, b, c: whole(a, math.floor, -(2**63), 2**63 - 1)),
    ("cvt.rpi.f32.f32 d32, a32", "f32 f32", lambda a, b, c: np.ceil(a)),
    ("cvt.rn.f32.f64 d32, a64", "f32 f64", lambda a, b, c: a),
    ("cvt.rn.bf16.f32 d16, a32", "bf16 f32", lambda a, b, c: a),
    ("cvt.rn.relu.f16.f32 d16, a32", "f16 f32", lambda a, b, c: 0.0 if a < 0 else a or None),
    ("cvt.rz.f16.f32 d16, a32", "f16 f32", lambda a, b, c: toward(0, exactly(lambda x: x, a), "f16")),
    ("cvt.rn.bf16x2.f32 d32, a32, b32", "u32 f32", lambda a, b, c: encode(a, "bf16") << 16 | encode(b, "bf16")),
    ("cvt.f32.bf16 d32, a16", "f32 bf16", lambda a, b, c: a),
    ("cvt.rna.tf32.f32 d32, a32", "u32 f32", lambda a, b, c: encode(a, "f32") + 0x1000 & ~0x1FFF),
    ("add.rz.f32 d32, a32, b32", "f32 f32", lambda a, b, c: toward(0, exactly(lambda x, y: x + y, a, b))),
    ("mul.rp.f32 d32, a32, b32", "f32 f32", lambda a, b, c: toward(math.inf, exactly(lambda x, y: x * y, a, b))),
    ("fma.rn.f64 d64, a64, b64, c64", "f64 f64", lambda *v: (r := exactly(lambda x, y, z: x * y + z, *v)) and float(r)),
    ("div.rn.f32 d32, a32, b32", "f32 f32", lambda a, b, c: a / b),
    ("add.sat.f32 d32, a32, b32", "f32 f32", lambda a, b, c: min(a + b, 1.0) if a + b > 0 else 0.0),
    ("mul.ftz.f32 d32, a32, 0f00800000", "f32 f32", lambda a, b, c: a * (0 if abs(a) < 1 else 2.0**-126)),
    ("min.f32 d32, a32, b32", "f32 f32", lambda a, b, c: extreme(min, a, b)),
    ("max.f32 d32, a32, b32", "f32 f32", lambda a, b, c: extreme(max, a, b)),
    ("max.f64 d64, a64, b64", "f64 f64", lambda a, b, c: extreme(max, a, b)),
    ("copysign.f32 d32, a32, b32", "f32 f32", lambda a, b, c: math.copysign(b, a)),
    ("sqrt.rn.f64 d64, a64", "f64 f64", lambda a, b, c: np.sqrt(a)),
    ("mul.bf16 d16, a16, b16", "bf16 bf16", lambda a, b, c: a * b),
    (
        "mov.b32 a32, {b16, a16}; mov.b32 b32, {a16, c16}; sub.f16x2 c32, a32, b32; mov.b32 {_, d16}, c32",
        "f16 f16",
        lambda a, b, c: a - c,
    ),
]


def execute(gpu, instruction, result_bits, inputs, halved=False):
    gpu.load(KERNEL.replace("INSTRUCTION", instruction).replace("WIDTH", str(result_bits)))
    results = []
    for first in range(0, len(inputs), THREADS):
        batch = np.array(inputs[first : first + THREADS], np.uint64)
        out = gpu.upload(np.zeros(len(batch), np.uint64))
        gpu.launch("run", 1, len(batch), gpu.upload(batch), out, int(halved))
        results += gpu.download(out).tolist()
    return results


@pytest.mark.parametrize(("instruction", "kinds", "meaning"), CASES, ids=[case[0] for case in CASES])
@np.errstate(all="ignore")
def test_instruction(gpu, instruction, kinds, meaning):
    result_kind, input_kind = kinds.split()
    samples = [encode(x, input_kind) for x in (FLOATS if "f" in input_kind else INTEGERS)]
    inputs = list(itertools.product(samples, repeat=3))
    results = execute(gpu, instruction, width(result_kind), inputs)
    for triple, bits in zip(inputs, results, strict=True):
        values = [decode(x, input_kind) for x in triple]
        expected = meaning(*values)
        if isinstance(expected, float) and math.isnan(expected):
            assert math.isnan(decode(bits, result_kind)), values
        elif expected is not None:
            assert bits == encode(expected, result_kind), values

    halved = execute(gpu, instruction, width(result_kind), inputs, halved=True)
    assert not any(halved[1::2])
    if "f" not in result_kind:  # which NaN comes out may differ
        assert halved[::2] == results[::2]
    else:
        np.testing.assert_array_equal(*([decode(x, result_kind) for x in run[::2]] for run in (halved, results)))


@np.errstate(all="ignore")
def test_every_f16_and_the_ties_between(gpu):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = execute(gpu, "cvt.f32.f16 d32, a16", 32, [(bits, 0, 0) for bits in range(1 << 16)])
    np.testing.assert_array_equal(np.uint32(wide).view(np.float32), halves.astype(np.float32))

    ties = (halves[:-1].astype(np.float32) + halves[1:]) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    narrow = execute(gpu, "cvt.rn.f16.f32 d16, a32", 16, [(bits, 0, 0) for bits in values.view(np.uint32)])
    np.testing.assert_array_equal(np.uint16(narrow).view(np.float16), values.astype(np.float16))


def nearest(exact, kind):
    """The bits of the 16-bit float nearest to a fraction that is not zero, with ties to even."""
    fraction_bits, lowest_exponent, infinity = {"f16": (10, -14, 0x7C00), "bf16": (7, -126, 0x7F80)}[kind]
    exponent = max(abs(exact).numerator.bit_length() - exact.denominator.bit_length(), lowest_exponent)
    steps = round(abs(exact) / Fraction(2) ** (exponent - fraction_bits))
    return min((exponent - lowest_exponent << fraction_bits) + steps, infinity) | (exact < 0) << 15


@pytest.mark.parametrize("kind", ["f16", "bf16"])
@np.errstate(all="ignore")
def test_paired_fma_rounds_once_and_keeps_subnormals(gpu, kind):
    one, largest = encode(1.0, kind), encode(math.inf, kind) - 1
    random = np.random.default_rng(6)
    triples = [
        *itertools.product([0, 0x8000, 1, one, largest, largest + 1, largest + 0x8001, 0x7FFF], repeat=3),
        # A subnormal times a large number, as when a kernel widens an 8-bit float.
        *itertools.product(range(1, 128), [largest, encode(256.0, kind)], [0x8000, 3]),
        # Every other product is a tie, which an addend too small for f32 to keep must still break.
        *itertools.product(range(one + 0x1000, one + 0x1040), [encode(1.5, kind)], [0, 1, 0x8001]),
        *random.integers(1 << 16, size=(2048, 3)).tolist(),
    ]
    pairs = np.array(triples, np.uint16).reshape(-1, 2, 3).transpose(0, 2, 1).copy().view(np.uint32)[..., 0]
    results = np.uint32(execute(gpu, f"fma.rn.{kind}x2 d32, a32, b32, c32", 32, pairs)).view(np.uint16)
    for triple, bits in zip(triples, results.tolist(), strict=True):
        a, b, c = (decode(x, kind) for x in triple)
        if exact := exactly(lambda x, y, z: x * y + z, a, b, c):
            assert bits == nearest(exact, kind), (a, b, c)
        else:
            assert bits == (0x7FFF if math.isnan(a * b + c) else encode(a * b + c, kind)), (a, b, c)
