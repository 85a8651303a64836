#include "runtime/exec/lora/slots.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/exec/backend.h"
#include "runtime/exec/lora/pack.h"

Adapter *const *adapter_find_slot(const Model *model) {
    Adapter *const *idle = NULL;
    for (Adapter *const *slot = model->adapters; slot < model->adapters + model->plan->lora->slots; slot++) {
        if (!*slot) return slot;
        if (!atomic_load(&(*slot)->users)) idle = slot;
    }
    return idle;
}

static bool check_idle(const Adapter *adapter, Error *error) {
    return !atomic_load(&adapter->users) || FAIL(error, "adapter %s is in use", adapter->name);
}

bool adapter_unload(Model *model, Adapter *adapter, Error *error) {
    if (!adapter->address) return true;
    if (!check_idle(adapter, error)) return false;
    for (int slot = 0; slot < MAX_ADAPTER_SLOTS; slot++)
        if (model->adapters[slot] == adapter) model->adapters[slot] = NULL;
    model->backend->discard(model, adapter->address, adapter->bytes);
    adapter->address = NULL;
    return true;
}

static Adapter **slot_to_take(Model *model, const char *name) {
    Adapter **free_slot = NULL;
    for (Adapter **slot = model->adapters + model->plan->lora->slots; slot-- > model->adapters;) {
        if (*slot && strcmp((*slot)->name, name) == 0) return slot;
        if (!*slot) free_slot = slot;
    }
    return free_slot;
}

// Each rank gets the adapter's part for its own matrices.
static bool put_on_device(const Model *model, Adapter *adapter, Error *error) {
    Format format = model->plan->precise && !model_is_on_gpu(model) ? F32 : model->plan->lora->format;
    ByteView blocks[MAX_RANKS] = {0};
    int count = plan_rank_count(model->plan);
    bool ok = true;
    for (int rank = 0; ok && rank < count; rank++) {
        Model of_rank = *model;
        of_rank.plan = plan_of_rank(model->plan, rank);
        PackedAdapter packed;
        ok = adapter_pack(&of_rank, adapter->peft, format, &packed, error);
        blocks[rank] = (ByteView){(const uint8_t *)packed.bytes, packed.size};
    }
    if (ok) adapter->address = model->backend->keep(model, blocks, error);
    adapter->bytes = blocks[0].size;
    for (int rank = 0; rank < count; rank++) free((void *)blocks[rank].bytes);
    return adapter->address != NULL;
}

// Each adapter gets memory of its own, so a slot keeps nothing of the last.
bool adapter_load(Model *model, Adapter *adapter, Error *error) {
    const LoraPlan *plan = model->plan->lora;
    if (adapter->address) return true;
    Adapter **slot = slot_to_take(model, adapter->name);
    if (!slot)
        return FAIL(error, "no slot is free for adapter %s; 'lora: {slots: %d}' in the model's spec would give it one",
                    adapter->name, plan->slots + 1);
    if (*slot && !check_idle(*slot, error)) return false;
    if (!put_on_device(model, adapter, error)) return error_prefix(error, "adapter %s", adapter->name), false;
    if (*slot) adapter_unload(model, *slot, error);
    *slot = adapter;
    return true;
}
