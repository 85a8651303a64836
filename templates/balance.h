// Sinkhorn's iteration on a token's small square matrix, for both back ends. A crew works on one token.
#pragma once

// Divides each line by its sum. A line's items are `along` apart, and the lines `across`.
INLINE void scale_lines(float *matrix, int side, int along, int across, float eps) {
    crew_meet();
    EACH_IN_CREW(line, side) {
        float total = 0;
        for (int i = 0; i < side; i++) total += matrix[line * across + i * along];
        float inverse = 1 / (total + eps);
        for (int i = 0; i < side; i++) matrix[line * across + i * along] *= inverse;
    }
}

// `room` gets the result, and has the logits after that. A softmax over each row stands for the first round's rows.
INLINE void balance(float *room, int side, int rounds, float eps) {
    EACH_IN_CREW(row, side) {
        const float *logits = room + (side + row) * side;
        float *results = room + row * side, largest = -INFINITY, total = 0;
        for (int i = 0; i < side; i++) largest = fmaxf(largest, logits[i]);
        for (int i = 0; i < side; i++) total += results[i] = expf(logits[i] - largest);
        for (int i = 0; i < side; i++) results[i] = results[i] / total + eps;
    }
    for (int round = 0; round < rounds; round++) {
        if (round) scale_lines(room, side, 1, side, eps);
        scale_lines(room, side, side, 1, eps);
    }
}
