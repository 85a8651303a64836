#include "runtime/serve/api/blocks.h"

#include <stdlib.h>

bool blocks_open(Response *response) {
    return (response->blocks = calloc(1, sizeof(Blocks))) != NULL;
}

static void free_last(Blocks *blocks) {
    free(blocks->last.text.bytes);
    free(blocks->last.name);
    blocks->last = (Block){0}, blocks->is_open = false;
}

void blocks_close(Response *response) {
    free_last(response->blocks);
    json_writer_free(&response->blocks->closed);
    free(response->blocks);
}

static void close_block(Response *response, const BlockFormat *format) {
    Blocks *blocks = response->blocks;
    if (blocks->is_open) format->close(response, &blocks->last);
    free_last(blocks);
}

static bool open_block(Response *response, const BlockFormat *format, ReplyPiece piece) {
    Blocks *blocks = response->blocks;
    close_block(response, format);
    blocks->last = (Block){piece.kind, .index = blocks->count++};
    if (piece.name) blocks->last.id = response_call_id(response, 0, blocks->call_count++);
    if (piece.name && !(blocks->last.name = strdup(piece.name))) return false;
    blocks->is_open = true;
    if (response->params->streams) format->open(response, &blocks->last);
    return true;
}

static bool add_piece(Response *response, const BlockFormat *format, ReplyPiece piece) {
    Block *block = &response->blocks->last;
    bool goes_on = response->blocks->is_open && block->kind == (int)piece.kind && !piece.name;
    if (!goes_on && !open_block(response, format, piece)) return false;
    bytes_append(&block->text, piece.text, piece.size);
    if (response->params->streams) format->add(response, block, (ByteView){(const uint8_t *)piece.text, piece.size});
    return !block->text.failed;
}

void blocks_add(Response *response, const BlockFormat *format, const Delta *delta) {
    Blocks *blocks = response->blocks;
    if (response->params->streams && !blocks->has_begun) format->begin(response);
    blocks->has_begun = true;
    if (delta->piece.size && !add_piece(response, format, delta->piece)) response->text.failed = true;
    if (delta->is_last) {
        blocks->last.is_cut_off = delta->generation->finish == FINISH_LENGTH;
        close_block(response, format);
    }
    response->gathered_bytes = blocks->last.text.capacity + json_writer_size(&blocks->closed);
}
