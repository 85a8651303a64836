#include "runtime/core/adapter.h"

// A free slot, or else one whose adapter no sequence uses. NULL if there is neither.
static Adapter *const *find_room(const Model *model) {
    Adapter *const *idle = NULL;
    for (Adapter *const *slot = model->adapters; slot < model->adapters + model->plan->lora->slots; slot++) {
        if (!*slot) return slot;
        if (!atomic_load(&(*slot)->users)) idle = slot;
    }
    return idle;
}

bool adapter_has_room(const Model *model, const Adapter *adapter) {
    return !adapter || adapter->address || find_room(model);
}

bool adapter_make_ready(Model *model, Adapter *adapter, Error *error) {
    if (!adapter || adapter->address) return true;
    const AdapterLibrary *library = model->plan->lora->library;
    Adapter *const *slot = find_room(model);
    return (!slot || !*slot || library->unload(model, *slot, error)) && library->load(model, adapter, error);
}
