// The attributes of the operations whose built-in functions the front end writes out, since they read weights or
// record several nodes.
#pragma once

#include "compiler/ir/op.h"

// Of keys, values and entries.
typedef struct Cached {
    int window;      // how many of the latest tokens are read; 0 for all
    int every;       // entries keep only the last token of each run of so many
    int scale_width; // in FP8, the columns that share a scale; otherwise 0
} Cached;

// Of rope and turn.
typedef struct Rotation {
    int head_dim;
    int offset; // of the turned columns in a head
    bool interleaved;
} Rotation;

typedef struct Attention {
    int head_dim;
    float scale;
    Formula score; // of the scaled score and the distance; empty for none
} Attention;

enum {
    LATENT_Q,
    LATENT_TAILS,
    LATENT_SINKS,
    LATENT_SELECTED,
    LATENT_ENTRIES,
    LATENT_SUMMARIES,
    LATENT_VALUES
}; // inputs

typedef struct LatentAttention {
    int heads;
    float scale;
    int block_tokens; // as in templates/entries.h's Reach
    bool sees_open_block;
} LatentAttention;

typedef struct Norm {
    float eps;
    int groups;
    bool centered;
} Norm;

enum { MAX_TAPS = 32 }; // a GPU's thread keeps them in registers

typedef struct Convolution {
    int taps;
} Convolution;
