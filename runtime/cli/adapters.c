// --adapter: the sequences of a command take the adapters that it names in turn.
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/commands.h"

bool cli_open_adapters(const Model *model, Options *options, Error *error) {
    Words names = options->adapter_names;
    options->adapters = calloc(names.count + 1, sizeof(Adapter *));
    if (!options->adapters) return FAIL(error, "out of memory");
    for (int i = 0; i < names.count; i++) {
        if (strcmp(names.items[i], NO_ADAPTER) == 0) continue;
        if (!model->plan->lora)
            return FAIL(error, "this executable takes no adapters; build it with --lora NAME=DIR, or with 'lora: "
                               "{targets: [...]}' in its spec");
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(names.items[earlier], names.items[i]) == 0) options->adapters[i] = options->adapters[earlier];
        if (!options->adapters[i])
            options->adapters[i] = model->plan->lora->library->open(model, names.items[i], NULL, error);
        if (!options->adapters[i]) return false;
    }
    return true;
}

void cli_close_adapters(Model *model, Options *options) {
    for (int i = 0; options->adapters && i < options->adapter_names.count; i++) {
        Adapter *adapter = options->adapters[i];
        for (int later = i; later < options->adapter_names.count; later++)
            if (options->adapters[later] == adapter) options->adapters[later] = NULL;
        if (adapter) model->plan->lora->library->close(model, adapter);
    }
    free(options->adapters);
}

Adapter *cli_adapter(const Options *options, int sequence) {
    return options->adapters[options->adapter_names.count ? sequence % options->adapter_names.count : 0];
}
