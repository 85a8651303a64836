// Responses in the API's shapes: JSON, errors and server-sent events.
#include "runtime/serve/http/connection.h"

#define JSON_HEADERS "Content-Type: application/json\r\n" COMMON_HEADERS
#define NO_MEMORY "{\"error\":{\"message\":\"out of memory\",\"type\":\"server_error\",\"param\":null,\"code\":null}}"

void exchange_send(Exchange *exchange, int status, JsonWriter *body) {
    if (body->failed) json_writer_free(body), json_write_raw(body, NO_MEMORY), status = 503;
    const char *headers = status == 401                    ? JSON_HEADERS "WWW-Authenticate: Bearer\r\n"
                          : status == 429 || status == 503 ? JSON_HEADERS "Retry-After: 1\r\n"
                                                           : JSON_HEADERS;
    exchange_respond(exchange, status, headers, body->text);
    json_writer_free(body);
}

void exchange_send_json(Exchange *exchange, int status, json_t *body) {
    JsonWriter writer = {0};
    json_write(&writer, body);
    exchange_send(exchange, status, &writer);
}

bool exchange_send_events(Exchange *exchange, JsonWriter *events) {
    size_t size = json_writer_size(events);
    const uint8_t *bytes = size && !events->failed ? evbuffer_pullup(events->text, -1) : NULL;
    if (bytes && !exchange->is_streaming)
        exchange_begin_stream(exchange, "Content-Type: text/event-stream\r\n" COMMON_HEADERS);
    if (bytes) exchange_stream(exchange, (ByteView){bytes, size});
    json_writer_free(events);
    return bytes || !size;
}

void exchange_refuse(Exchange *exchange, const Refusal *refusal) {
    Refusal stated = *refusal;
    if (!stated.status) stated.status = 400;
    exchange_send_json(exchange, stated.status, (exchange->api ? exchange->api->error : openai_error)(&stated));
}

void exchange_fail(Exchange *exchange, int status, const char *message) {
    Refusal refusal = {.status = status};
    error_set(&refusal.error, "%s", message);
    exchange_refuse(exchange, &refusal);
}
