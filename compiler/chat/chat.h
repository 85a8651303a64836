// What an executable needs for a conversation (runtime/text/chat/parts.h), gathered from the checkpoint and the spec.
#pragma once

#include "compiler/lora/lora.h"
#include "compiler/spec/chat_spec.h"
#include "compiler/weights/checkpoint.h"
#include "runtime/base/bytes.h"

typedef struct ChatSections {
    const char *settings;
    ByteView template, tool_template; // `bytes` is NULL for one that the model lacks
    const char *summary;              // for `ingot check`
} ChatSections;

// Compiles the templates, so that their mistakes are reported now.
// A merged adapter's templates and special tokens take the place of the checkpoint's.
ChatSections chat_gather(Arena *arena, const ChatSpec *spec, const Checkpoint *checkpoint, const Lora *lora);
