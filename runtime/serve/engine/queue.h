// Who runs and who waits. Places in the batch are shared equally between clients, and a client's between its requests.
#pragma once

#include "runtime/serve/engine/generation.h"

// Starts zeroed.
typedef struct Queue {
    Generation *waiting;                // a list
    Generation *running[MAX_SEQUENCES]; // in the order in which they started
    int running_count;
    int turn; // the index from which a batch takes those that decode; 0 unless the last one left some over
    uint64_t arrivals;
} Queue;

void queue_add(Queue *queue, Generation *generation);

typedef bool GenerationFilter(const Generation *generation, const void *context);

// Of the waiting generations that pass the filter, the one whose turn it is. NULL if there is none.
Generation *queue_next(const Queue *queue, GenerationFilter *filter, const void *context);

// Takes a generation out of those that wait. Its request and its client go to the back.
void queue_take(Queue *queue, const Generation *generation);

// Gives a place to the one that was last taken.
void queue_start(Queue *queue, Generation *generation);

// How many more places its client has than another's or, if that is the same, its request.
int queue_lead(const Generation *generation, const Generation *over);

// The index of a running generation that should give its place to this waiting one, or -1.
int queue_find_victim(const Queue *queue, const Generation *generation);

// Takes one out of those that run.
Generation *queue_stop(Queue *queue, int index);

// For the one that was last stopped, if that was before its end.
void queue_put_first(Queue *queue, Generation *generation);
