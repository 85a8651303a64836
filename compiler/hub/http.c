#include "compiler/hub/http.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "runtime/base/numbers.h"

enum { MAX_REDIRECTS = 10, CONNECT_TIMEOUT_S = 10, MAX_WAIT_S = 3600 };

typedef struct Request {
    HttpClient *client;
    HttpResponse *response;
    HttpReceiver *receive; // NULL for HEAD
    void *context;
    int64_t offset;   // asked for
    int64_t received; // of this answer's body
    bool stopped;     // by us, and `error` says why
    Error *error;
} Request;

// ---- URLs ----

// Writes "scheme://host:port", in lower case. False for anything but a valid http or https URL.
static bool find_origin(const char *url, char origin[PATH_MAX]) {
    CURLU *parts = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool valid = parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
                 !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) && !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
                 !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                 (strcasecmp(scheme, "http") == 0 || strcasecmp(scheme, "https") == 0) &&
                 snprintf(origin, PATH_MAX, "%s://%s:%s", scheme, host, port) < PATH_MAX;
    for (char *c = origin; valid && *c; c++) *c = tolower((unsigned char)*c);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return valid;
}

static bool is_encrypted(const char *origin) {
    return strncmp(origin, "https:", strlen("https:")) == 0;
}

// `text` is shorter than HUB_NAME_SIZE.
static void percent_encode(char encoded[3 * HUB_NAME_SIZE], const char *text, const char *kept) {
    for (*encoded = '\0'; *text; text++) {
        unsigned char c = *text;
        encoded += snprintf(encoded, 4, isalnum(c) || strchr(kept, c) ? "%c" : "%%%02X", c);
    }
}

bool http_file_url(const HttpClient *client, const char *repository, const char *revision, const char *file,
                   char url[PATH_MAX], Error *error) {
    char encoded_revision[3 * HUB_NAME_SIZE], encoded_file[3 * HUB_NAME_SIZE];
    percent_encode(encoded_revision, revision, "._-");
    percent_encode(encoded_file, file, "._-/");
    return hub_format_path(url, error, "%s/%s/resolve/%s/%s", client->settings->endpoint, repository, encoded_revision,
                           encoded_file);
}

bool http_description_url(const HttpClient *client, const HubRepository *repository, char url[PATH_MAX], Error *error) {
    char encoded_revision[3 * HUB_NAME_SIZE];
    percent_encode(encoded_revision, repository->revision, "._-");
    return hub_format_path(url, error, "%s/api/models/%s/revision/%s", client->settings->endpoint, repository->name,
                           encoded_revision);
}

// ---- Reading an answer ----

// Copies the value if `line` is the header `name`, which ends with its colon.
static bool read_header(const char *line, size_t size, const char *name, char value[HUB_NAME_SIZE]) {
    size_t start = strlen(name);
    if (size < start || strncasecmp(line, name, start) != 0) return false;
    while (start < size && isspace((unsigned char)line[start])) start++;
    while (start < size && isspace((unsigned char)line[size - 1])) size--;
    snprintf(value, HUB_NAME_SIZE, "%.*s", (int)(size - start), line + start);
    hub_make_printable(value);
    return true;
}

static int64_t parse_size(const char *text) {
    return isdigit((unsigned char)*text) ? strtoll(text, NULL, 10) : -1;
}

// Such as `"resolvers";r=0;t=55`: the requests that remain, and the seconds until there are more.
static int64_t parse_quota_reset(const char *text) {
    char remaining[16], seconds[16];
    bool parsed = sscanf(text, "%*[^;]; r = %15[0-9] ; t = %15[0-9]", remaining, seconds) == 2;
    return parsed && !parse_size(remaining) ? parse_size(seconds) : -1;
}

static size_t on_header(char *line, size_t one, size_t size, void *context) {
    HttpResponse *response = ((Request *)context)->response;
    char value[HUB_NAME_SIZE];
    read_header(line, size, "ETag:", response->etag);
    read_header(line, size, "X-Error-Code:", response->error_code);
    read_header(line, size, "X-Error-Message:", response->error_message);
    if (read_header(line, size, "Content-Length:", value)) response->content_length = parse_size(value);
    if (read_header(line, size, "Content-Range: bytes", value)) response->range_start = parse_size(value);
    if (read_header(line, size, "RateLimit:", value)) response->quota_reset_s = parse_quota_reset(value);
    if (!*response->commit) read_header(line, size, "X-Repo-Commit:", response->commit);
    if (!*response->linked_etag) read_header(line, size, "X-Linked-Etag:", response->linked_etag);
    if (response->linked_size < 0 && read_header(line, size, "X-Linked-Size:", value))
        response->linked_size = parse_size(value);
    return one * size;
}

static bool take_body(Request *request, const char *bytes, size_t size) {
    HttpResponse *response = request->response;
    curl_easy_getinfo(request->client->curl, CURLINFO_RESPONSE_CODE, &response->status);
    if (response->status != 200 && response->status != 206) return true; // the page of a redirect or an error
    int64_t start = response->status == 206 ? response->range_start : 0;
    if (response->status == 206 && start != request->offset)
        return FAIL(request->error, "the server sent another part of the file than was asked for");
    int64_t offset = start + request->received;
    request->received += size;
    return request->receive(request->context, offset, bytes, size);
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    Request *request = context;
    request->stopped = size && !take_body(request, bytes, size);
    return request->stopped ? 0 : one * size;
}

// ---- Requests ----

static void set_options(Request *request, const char *url, bool with_token) {
    CURL *curl = request->client->curl;
    const HubSettings *settings = request->client->settings;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ingot/" INGOT_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity"); // sizes and offsets must be the file's own
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, request);
    if (settings->ca_file) curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder) curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
    if (with_token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings->token);
    }
    if (!request->receive) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(curl, CURLOPT_TIMEOUT, settings->lookup_timeout_s);
        return;
    }
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", request->offset);
    if (request->offset) curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, request);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings->download_timeout_s);
}

// One request and its answer, whatever its status.
static HttpOutcome exchange(Request *request, const char *url, const char *origin) {
    HttpClient *client = request->client;
    HttpResponse *response = request->response;
    *response->etag = *response->error_code = *response->error_message = '\0';
    response->content_length = response->range_start = response->quota_reset_s = -1;

    char cause[CURL_ERROR_SIZE] = "";
    curl_easy_reset(client->curl);
    set_options(request, url, *client->settings->token && strcmp(origin, client->origin) == 0);
    curl_easy_setopt(client->curl, CURLOPT_ERRORBUFFER, cause);
    CURLcode code = curl_easy_perform(client->curl);
    curl_easy_setopt(client->curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &response->status);
    if (code == CURLE_OK) return HTTP_OK;

    response->status = 0;
    if (request->stopped) return HTTP_FAILED;
    bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    error_set(request->error, "the connection to %s failed: %s%s", origin, *cause ? cause : curl_easy_strerror(code),
              untrusted ? "; CURL_CA_BUNDLE names the certificates to trust" : "");
    return untrusted ? HTTP_FAILED : HTTP_TRANSIENT;
}

static HttpOutcome note_wait(HttpClient *client, const HttpResponse *response, Error *error) {
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &retry_after_s);
    bool has_quota = response->status == 429 && response->quota_reset_s >= 0;
    client->wait_s = has_quota ? response->quota_reset_s : max_of(retry_after_s, 0);
    client->is_limited = response->status == 429 || client->wait_s;
    if (client->wait_s > MAX_WAIT_S) error_prefix(error, "try again in %" PRId64 " minutes", client->wait_s / 60);
    return client->wait_s > MAX_WAIT_S ? HTTP_FAILED : HTTP_TRANSIENT;
}

static HttpOutcome judge_status(HttpClient *client, const HttpResponse *response, const char *origin, Error *error) {
    long status = response->status;
    if (status == 200 || status == 206) return HTTP_OK;
    error_set(error, "%s answered with status %ld%s%s", origin, status, *response->error_message ? ": " : "",
              response->error_message);
    return status == 408 || status == 429 || status >= 500 ? note_wait(client, response, error) : HTTP_FAILED;
}

// Checks where a redirect leads, and replaces `origin` with that place's.
static bool check_redirect(const char *location, char origin[PATH_MAX], Error *error) {
    bool was_encrypted = is_encrypted(origin);
    if (!find_origin(location, origin))
        return FAIL(error, "the server redirects to something other than http or https");
    return !was_encrypted || is_encrypted(origin) || FAIL(error, "the server redirects from https to %s", origin);
}

static HttpOutcome follow_redirects(Request *request, char **url) {
    HttpResponse *response = request->response;
    char origin[PATH_MAX];
    memcpy(origin, request->client->origin, sizeof origin);
    for (int redirects = 0; *url && redirects <= MAX_REDIRECTS; redirects++) {
        HttpOutcome outcome = exchange(request, *url, origin);
        if (outcome != HTTP_OK) return outcome;
        const char *location = NULL;
        curl_easy_getinfo(request->client->curl, CURLINFO_REDIRECT_URL, &location);
        if (!location) return judge_status(request->client, response, origin, request->error);
        if (!request->receive && *response->linked_etag && response->linked_size >= 0) return HTTP_OK; // all is known
        if (!check_redirect(location, origin, request->error)) return HTTP_FAILED;
        free(*url);
        *url = strdup(location); // signed addresses have no bound on their length
    }
    error_set(request->error, *url ? "the server redirects without end" : "out of memory");
    return HTTP_FAILED;
}

static HttpOutcome perform(Request *request, const char *url) {
    *request->response = (HttpResponse){.linked_size = -1};
    request->client->is_limited = false, request->client->wait_s = 0;
    char *current = strdup(url);
    HttpOutcome outcome = follow_redirects(request, &current);
    free(current);
    return outcome;
}

HttpOutcome http_head(HttpClient *client, const char *url, HttpResponse *response, Error *error) {
    return perform(&(Request){.client = client, .response = response, .error = error}, url);
}

HttpOutcome http_get(HttpClient *client, const char *url, int64_t offset, HttpReceiver *receive, void *context,
                     Error *error) {
    HttpResponse response;
    Request request = {.client = client,
                       .response = &response,
                       .receive = receive,
                       .context = context,
                       .offset = offset,
                       .error = error};
    return perform(&request, url);
}

// The waits under a limit are huggingface_hub's: a second more than was asked for, or else 1, 2, 4, 8, 8.
void http_back_off(const HttpClient *client, int failures) {
    long milliseconds =
        client->wait_s ? 1000 * (client->wait_s + 1) : 125L << min_of(failures + 2 * client->is_limited, 6);
    if (client->is_limited) fprintf(stderr, "the hub limits requests; waiting %ld s\n", divide_up(milliseconds, 1000));
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

bool http_open(HttpClient *client, const HubSettings *settings, Error *error) {
    *client = (HttpClient){.settings = settings};
    if (!find_origin(settings->endpoint, client->origin))
        return FAIL(error, "HF_ENDPOINT must be an address that starts with https:// or http://");
    client->curl = curl_easy_init(); // also initializes libcurl
    return client->curl || FAIL(error, "cannot start libcurl");
}

void http_close(HttpClient *client) {
    curl_easy_cleanup(client->curl);
}
