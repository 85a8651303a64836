// `chat` is a conversation at a terminal or through pipes, or the answer to one question.
#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "runtime/base/text_file.h"
#include "runtime/cli/fit.h"
#include "runtime/cli/line_editor.h"
#include "runtime/serve/engine/scheduler.h"
#include "templates/random.h"

typedef struct Chat {
    Model *model;
    const Options *options;
    ChatFormat *format;
    Scheduler *scheduler;
    json_t *messages;
    uint64_t turns;
    int interrupts;     // a descriptor that is readable after Ctrl-C
    LineEditor *editor; // NULL unless this is a conversation with both ends at a terminal
    ByteBuffer unread;  // of standard input, without an editor
    size_t line_size;   // how much of that the last message took

    // The answer under way
    ByteBuffer content;
    bool is_reasoning;
} Chat;

static bool take_interrupt(const Chat *chat) {
    return read(chat->interrupts, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0;
}

// Output

// Reasoning is no part of the result, so it goes to standard error; on a terminal it is faint.
static void set_reasoning(Chat *chat, bool is_reasoning) {
    if (is_reasoning == chat->is_reasoning) return;
    if (isatty(STDERR_FILENO)) fputs(is_reasoning ? "\033[2m" : "\033[0m", stderr);
    if (!is_reasoning) fputc('\n', stderr);
    chat->is_reasoning = is_reasoning;
}

static void report(Generation *generation, GenerationEvent event) {
    Chat *chat = generation->owner;
    ReplyPiece piece = event.piece;
    if (!piece.size) return;
    set_reasoning(chat, piece.kind == REPLY_REASONING);
    cli_print_text(chat->is_reasoning ? stderr : stdout, piece.text, piece.size);
    if (!chat->is_reasoning) bytes_append(&chat->content, piece.text, piece.size);
}

// Turns

static bool add_message(Chat *chat, const char *role, ByteView text, Error *error) {
    json_t *message =
        json_pack("{ss ss%}", "role", role, "content", text.size ? (const char *)text.bytes : "", text.size);
    return json_array_append_new(chat->messages, message) == 0 || FAIL(error, "the message is not UTF-8");
}

static bool generate(Chat *chat, const Request *request, Error *error) {
    Generation generation = {request, .report = report, .owner = chat};
    scheduler_add(chat->scheduler, &generation);
    while (!scheduler_is_idle(chat->scheduler)) {
        if (take_interrupt(chat) || ferror(stdout)) atomic_store(&generation.cancelled, true);
        scheduler_step(chat->scheduler, error); // a failure reaches the generation
    }
    set_reasoning(chat, false);
    puts(chat->editor ? "\n" : "");
    fflush(stdout);
    if (generation.finish == FINISH_LENGTH && generation.count > chat->model->context)
        fprintf(stderr, "%s: stopped because the context of %d tokens is full\n", chat->options->program,
                chat->model->context);
    else if (generation.finish == FINISH_LENGTH && chat->options->max_tokens < 0)
        fprintf(stderr, "%s: stopped at the length in generation_config.json; --max-tokens sets another\n",
                chat->options->program);
    if (generation.finish == FINISH_FAILED) return *error = generation.error, false;
    return (!chat->content.failed || FAIL(error, "out of memory")) &&
           add_message(chat, "assistant", bytes_view(&chat->content), error);
}

static bool answer(Chat *chat, Error *error) {
    const Options *options = chat->options;
    Request request = {.adapter = cli_adapter(options, 0),
                       .structured = &structured_output,
                       .format = chat->format,
                       .settings = options->generation};
    Sampling *sampling = &request.settings.sampling;
    if (options->max_tokens >= 0) request.settings.max_new_tokens = max_of(options->max_tokens, 1);
    if (chat->turns++) sampling->seed = random_bits(sampling->seed, chat->turns);
    size_t size;
    char *prompt = request_converse(&request, chat->model,
                                    (Conversation){chat->messages, .add_generation_prompt = true}, &size, error);
    bool ok = prompt && request_check_prompt(&request, chat->model, error);
    request.opens_reasoning = ok && reply_opens_reasoning(chat->format, prompt, size);
    chat->content.size = 0;
    ok = ok && generate(chat, &request, error);
    free(prompt);
    free(request.prompt.ids);
    return ok;
}

static bool start_over(Chat *chat, Error *error) {
    const char *system = chat->options->system;
    json_array_clear(chat->messages);
    return !system || add_message(chat, "system", (ByteView){(const uint8_t *)system, strlen(system)}, error);
}

// At a terminal a turn that fails is reported and forgotten, and the conversation goes on.
static bool take_turn(Chat *chat, ByteView message, Error *error) {
    size_t before = json_array_size(chat->messages);
    if (add_message(chat, "user", message, error) && answer(chat, error)) return true;
    if (!chat->editor) return false;
    json_array_remove(chat->messages, before);
    cli_print_error(chat->options, error);
    fputs("/clear starts a new conversation\n", stderr);
    return true;
}

// Input

// How many bytes of `unread` the next line takes, with its end. 0 at the end of the input, and after Ctrl-C.
static bool wait_for_line(Chat *chat, size_t *size, Error *error) {
    ByteBuffer *unread = &chat->unread;
    for (size_t searched = 0;;) {
        const uint8_t *end = unread->size ? memchr(unread->bytes + searched, '\n', unread->size - searched) : NULL;
        if (end) return *size = end + 1 - unread->bytes, true;
        searched = unread->size;
        poll((struct pollfd[]){{STDIN_FILENO, POLLIN, 0}, {chat->interrupts, POLLIN, 0}}, 2, -1);
        if (take_interrupt(chat)) return *size = 0, true;
        char more[4096];
        ssize_t count = read(STDIN_FILENO, more, sizeof more);
        if (count < 0 && errno != EINTR) return FAIL(error, "cannot read standard input: %s", strerror(errno));
        if (!count) return *size = unread->size, true;
        if (count > 0) bytes_append(unread, more, count);
        if (unread->failed) return FAIL(error, "out of memory");
    }
}

// Its `bytes` are NULL if there are no more.
static bool read_message(Chat *chat, ByteView *message, Error *error) {
    if (chat->editor) return line_editor_read(chat->editor, message, error);
    ByteBuffer *unread = &chat->unread;
    if (chat->line_size) memmove(unread->bytes, unread->bytes + chat->line_size, unread->size -= chat->line_size);
    if (!wait_for_line(chat, &chat->line_size, error)) return false;
    *message = chat->line_size ? text_without_mark((ByteView){unread->bytes, chat->line_size}) : (ByteView){0};
    return true;
}

static ByteView without_line_ends(ByteView text) {
    while (text.size && (text.bytes[text.size - 1] == '\n' || text.bytes[text.size - 1] == '\r')) text.size--;
    return text;
}

// The word of a message such as "/help", which spaces may follow; otherwise nothing.
static ByteView command_in(ByteView message) {
    while (message.size && message.bytes[message.size - 1] == ' ') message.size--;
    size_t size = bytes_start_with(message, BYTES_OF("/"));
    while (size && size < message.size && islower(message.bytes[size])) size++;
    return size == message.size ? message : (ByteView){0};
}

static bool is_named(ByteView command, const char *name) {
    return command.size == strlen(name) && memcmp(command.bytes, name, command.size) == 0;
}

static const char help[] = "/clear     starts a new conversation\n"
                           "/exit      leaves, as Ctrl-D does\n"
                           "/help      prints this\n"
                           "Enter      sends the message; a pasted block is one message\n"
                           "Alt-Enter  begins another line\n"
                           "Up, Down   go through earlier messages, and Ctrl-R searches them\n"
                           "Ctrl-C     stops an answer, or drops what you have typed\n\n";

static bool converse(Chat *chat, Error *error) {
    if (chat->editor) fputs("Ctrl-C stops an answer, /help lists the commands, and /exit leaves.\n\n", stderr);
    for (bool ok = true; !ferror(stdout);) {
        ByteView message;
        if (!ok || !read_message(chat, &message, error)) return false;
        message = without_line_ends(message);
        ByteView command = command_in(message);
        if (!message.bytes || is_named(command, "/exit")) break;
        if (is_named(command, "/clear")) ok = start_over(chat, error);
        else if (is_named(command, "/help")) fputs(help, stderr);
        else if (command.size && chat->editor)
            fprintf(stderr, "%.*s is no command; /help lists them. To send it, put a space before it.\n\n",
                    (int)command.size, (const char *)command.bytes);
        else if (message.size) ok = take_turn(chat, message, error);
    }
    return true;
}

// Room for two snapshots: one where the last turn ended, and one where its answer did.
static Scheduler *open_scheduler(Model *model, const Options *options, Error *error) {
    SchedulerLimits most = {1,
                            model->context,
                            model->context + 3 * PAGE_TOKENS,
                            ANY_PREFIX_BYTES,
                            .snapshots = 2,
                            .step_tokens = fit_step_tokens(model, options),
                            .draft_tokens = options->draft_tokens};
    return fit_open_scheduler(model, options, fit_least_limits(options, most), most, 0, error);
}

// `question` is NULL for a conversation.
static bool run_chat(Model *model, const Options *options, const ByteView *question, Error *error) {
    sigset_t interrupt; // blocked before any thread starts, so that none of them takes it
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    sigprocmask(SIG_BLOCK, &interrupt, NULL);
    Chat chat = {model, options, .messages = json_array(),
                 .interrupts = signalfd(-1, &interrupt, SFD_NONBLOCK | SFD_CLOEXEC)};
    bool is_interactive = !question && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    bool ok = ((chat.messages && chat.interrupts >= 0) || FAIL(error, "cannot start: %s", strerror(errno))) &&
              cli_require_tokenizer(model_tokenizer(model, cli_adapter(options, 0)), error) &&
              (chat.format = chat_format_open(model, cli_adapter(options, 0), options->chat_template, error)) &&
              start_over(&chat, error) && (!is_interactive || (chat.editor = line_editor_open(error))) &&
              cli_load_model(model, options, error) && (chat.scheduler = open_scheduler(model, options, error)) &&
              (question ? take_turn(&chat, *question, error) : converse(&chat, error));
    scheduler_close(chat.scheduler);
    line_editor_close(chat.editor);
    if (chat.format) chat_format_close(chat.format);
    if (chat.interrupts >= 0) close(chat.interrupts);
    json_decref(chat.messages);
    free(chat.unread.bytes);
    free(chat.content.bytes);
    return ok;
}

bool chat_read_question(const char *path, ByteBuffer *question, Error *error) {
    bool is_input = strcmp(path, "-") == 0;
    TextFile file;
    if (!text_file_open_stream(&file, is_input ? NULL : path, error)) return false;
    bytes_append_replacing(question, without_line_ends(file.text), BYTES_OF("\r\n"), BYTES_OF("\n"));
    text_file_close(&file);
    if (question->failed) return FAIL(error, "out of memory");
    return question->size || FAIL(error, "%s%sthe question is empty", is_input ? "" : path, is_input ? "" : ": ");
}

bool command_chat(Model *model, const Options *options, Error *error) {
    if (!options->words.count) return run_chat(model, options, NULL, error);
    const char *word = options->words.items[0];
    if (!*word) return FAIL(error, "the question is empty");
    if (strcmp(word, "-") != 0)
        return run_chat(model, options, &(ByteView){(const uint8_t *)word, strlen(word)}, error);
    ByteBuffer question = {0};
    bool ok = chat_read_question(word, &question, error) &&
              run_chat(model, options, &(ByteView){question.bytes, question.size}, error);
    free(question.bytes);
    return ok;
}
