#include "runtime/serve/engine/queue.h"

typedef bool Relation(const Generation *a, const Generation *b);

static bool has_same_client(const Generation *a, const Generation *b) {
    return client_is_same(a->request->scope.client, b->request->scope.client);
}

static bool has_same_group(const Generation *a, const Generation *b) {
    return a->request->group == b->request->group;
}

static void count_place(Generation *generation, const Generation *holder, int change) {
    generation->places.client += change * has_same_client(generation, holder);
    generation->places.group += change * has_same_group(generation, holder);
}

// Places change hands far less often than the queue is asked whose turn it is.
static void count_everywhere(Queue *queue, const Generation *holder, int change) {
    for (int i = 0; i < queue->running_count; i++) count_place(queue->running[i], holder, change);
    for (Generation *generation = queue->waiting; generation; generation = generation->next)
        count_place(generation, holder, change);
}

static bool is_smaller(Places a, Places b) {
    return a.client != b.client ? a.client < b.client : a.group < b.group;
}

void queue_add(Queue *queue, Generation *generation) {
    Generation **end = &queue->waiting;
    while (*end) end = &(*end)->next;
    *end = generation, generation->next = NULL;
    generation->arrival = queue->arrivals++;
    for (int i = 0; i < queue->running_count; i++) count_place(generation, queue->running[i], 1);
}

Generation *queue_next(const Queue *queue, GenerationFilter *filter, const void *context) {
    Generation *best = NULL;
    for (Generation *generation = queue->waiting; generation; generation = generation->next)
        if ((!best || is_smaller(generation->places, best->places)) && filter(generation, context)) best = generation;
    return best;
}

// Keeps the order of those that move, and of those that do not.
static void move_to_back(Queue *queue, Relation *is_related, const Generation *to) {
    Generation **place = &queue->waiting, *moved = NULL, **moved_end = &moved;
    for (Generation *generation; (generation = *place);)
        if (is_related(generation, to))
            *place = generation->next, *moved_end = generation, moved_end = &generation->next;
        else place = &generation->next;
    *moved_end = NULL, *place = moved;
}

void queue_take(Queue *queue, const Generation *generation) {
    Generation **place = &queue->waiting;
    while (*place != generation) place = &(*place)->next;
    *place = generation->next;
    move_to_back(queue, has_same_group, generation);
    move_to_back(queue, has_same_client, generation);
}

void queue_start(Queue *queue, Generation *generation) {
    queue->running[queue->running_count++] = generation;
    count_everywhere(queue, generation, 1);
}

int queue_lead(const Generation *generation, const Generation *over) {
    Places own = generation->places, other = over->places;
    return has_same_client(generation, over) ? own.group - other.group : own.client - other.client;
}

// The youngest of those with the largest share. The exchange must bring the two shares closer, so it is never undone.
int queue_find_victim(const Queue *queue, const Generation *generation) {
    Places largest = {0};
    int victim = -1;
    for (int i = 0; i < queue->running_count; i++) {
        Places places = queue->running[i]->places;
        if (!is_smaller(places, largest) && queue_lead(queue->running[i], generation) > 1) victim = i, largest = places;
    }
    return victim;
}

Generation *queue_stop(Queue *queue, int index) {
    Generation **place = &queue->running[index], *generation = *place;
    count_everywhere(queue, generation, -1);
    memmove(place, place + 1, (--queue->running_count - index) * sizeof(Generation *));
    return generation;
}

void queue_put_first(Queue *queue, Generation *generation) {
    generation->next = queue->waiting, queue->waiting = generation;
}
