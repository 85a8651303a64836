// The tools that a reply may call, and what the request asks of its calls.
#pragma once

typedef struct ToolSet {
    bool allows_several;
} ToolSet;
