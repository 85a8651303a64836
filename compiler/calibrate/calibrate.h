// `--quant auto-BITS`: runs the model on a text, and from what it sees chooses the format and the codes of each of the
// layers' matrices (docs/calibration.md).
#pragma once

#include "compiler/calibrate/corpus.h"
#include "compiler/schedule/program.h"

// Where it does not calibrate, plainly rounded formats of the same total size stand in.
typedef enum CalibrationEffort {
    CALIBRATION_NONE,
    CALIBRATION_REUSED, // only if a build has left its results
    CALIBRATION_FULL,
} CalibrationEffort;

typedef struct CalibrationRequest {
    double bits;
    const Checkpoint *checkpoint;
    TextSource text;
    CodeOptions options; // the executable's
    CalibrationEffort effort;
    const char *workspace, *output; // the second must not replace the text, and may be NULL
} CalibrationRequest;

// Replaces the weights that are `is_auto`, in a graph that no pass has seen.
void calibrate(Graph *graph, const CalibrationRequest *request);
