// Requests to a hub, through libcurl. Redirects are followed here and not by libcurl, so that the hub's headers can be
// read on the way and the token goes to the endpoint's scheme, host and port alone.
#pragma once

#include <curl/curl.h>
#include <stdint.h>

#include "compiler/hub/names.h"
#include "compiler/hub/settings.h"

typedef struct HttpClient {
    const HubSettings *settings;
    CURL *curl; // kept between requests, and its connections with it
    char origin[PATH_MAX];
    bool is_limited; // the last answer had status 429, or said when to come back
    int64_t wait_s;  // when; 0 if it did not say
} HttpClient;

// Call http_close whether or not this succeeds.
bool http_open(HttpClient *client, const HubSettings *settings, Error *error);
void http_close(HttpClient *client);

// The address of a repository's file at a revision.
bool http_file_url(const HttpClient *client, const char *repository, const char *revision, const char *file,
                   char url[PATH_MAX], Error *error);

// The address of the JSON that describes a repository and lists its files.
bool http_description_url(const HttpClient *client, const HubRepository *repository, char url[PATH_MAX], Error *error);

// A header that is absent is empty, or -1. The text is printable and otherwise unchecked.
typedef struct HttpResponse {
    long status; // zero if no answer came
    // Of the last answer.
    char etag[HUB_NAME_SIZE], error_code[HUB_NAME_SIZE], error_message[HUB_NAME_SIZE];
    int64_t content_length, range_start;
    int64_t quota_reset_s; // if it says that no request of the quota is left
    // Of the first answer that had them: the hub describes a file as it redirects to where the file is stored.
    char commit[HUB_NAME_SIZE], linked_etag[HUB_NAME_SIZE];
    int64_t linked_size;
} HttpResponse;

typedef enum HttpOutcome {
    HTTP_OK,
    HTTP_TRANSIENT, // a lost connection, a timeout or a busy server: worth another try
    HTTP_FAILED,    // the server refused (see `status`), or the request cannot work
} HttpOutcome;

// Takes part of a successful answer's body, which starts `offset` bytes into the file. False, with the request's error
// set, ends the request.
typedef bool HttpReceiver(void *context, int64_t offset, const void *bytes, size_t size);

HttpOutcome http_head(HttpClient *client, const char *url, HttpResponse *response, Error *error);

// Asks for the file from `offset` on. A server may send all of it instead.
HttpOutcome http_get(HttpClient *client, const char *url, int64_t offset, HttpReceiver *receive, void *context,
                     Error *error);

// Sleeps before another try: as long as the server has asked, or else twice as long for each failure in a row.
void http_back_off(const HttpClient *client, int failures);
