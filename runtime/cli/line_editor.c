#include "runtime/cli/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <utf8proc.h>

#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"

enum { HISTORY_SIZE = 1000, FOREVER = -1 };
enum { PASTE_GAP_MS = 15 }; // shorter than between two keys, and longer than between the parts of a paste

#define PASTE_START L"\033[200~"
#define PASTE_END L"\033[201~"

struct LineEditor {
    EditLine *line;
    HistoryW *history;
    bool marks_pastes; // the terminal is asked to send PASTE_START and PASTE_END

    // libedit's own handler would pass each signal on to the whole process group.
    sigset_t deferred;
    int signals; // a descriptor for those, and for SIGINT
    bool is_interrupted;

    uint8_t unread[4096];
    size_t taken, size; // of `unread`
    bool follows_return;
    int failure; // an errno, or 0

    ByteBuffer message;
};

static LineEditor *editor_of(EditLine *line) {
    LineEditor *editor;
    el_wget(line, EL_CLIENTDATA, &editor);
    return editor;
}

// The terminal

static void set_editing(LineEditor *editor, bool is_editing) {
    if (editor->marks_pastes) fputs(is_editing ? "\033[?2004h" : "\033[?2004l", stdout);
    fflush(stdout);
    el_wset(editor->line, EL_PREP_TERM, is_editing);
    sigprocmask(is_editing ? SIG_BLOCK : SIG_UNBLOCK, &editor->deferred, NULL);
}

static void take_signal(LineEditor *editor) {
    struct signalfd_siginfo taken;
    if (read(editor->signals, &taken, sizeof taken) <= 0) return;
    if (taken.ssi_signo == SIGINT) {
        editor->is_interrupted = true;
    } else if (taken.ssi_signo == SIGWINCH) {
        el_resize(editor->line);
    } else {
        set_editing(editor, false);
        raise((int)taken.ssi_signo); // it ends the process, or stops it for now
        set_editing(editor, true);
        el_wset(editor->line, EL_REFRESH);
    }
}

// Keys

// Returns false if nothing more came in that time, at the end of the input, and after Ctrl-C.
static bool receive(LineEditor *editor, int milliseconds) {
    memmove(editor->unread, editor->unread + editor->taken, editor->size -= editor->taken);
    editor->taken = 0;
    while (!editor->is_interrupted) {
        struct pollfd sources[] = {{editor->signals, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
        if (!poll(sources, COUNT_OF(sources), milliseconds)) return false;
        if (sources[0].revents) {
            take_signal(editor);
        } else if (sources[1].revents) {
            ssize_t count = read(STDIN_FILENO, editor->unread + editor->size, sizeof editor->unread - editor->size);
            if (count < 0 && errno != EIO) editor->failure = errno; // EIO: the terminal has been closed
            editor->size += max_of(count, 0);
            return count > 0;
        }
    }
    return false;
}

// The next character without taking it, and its size in bytes; or 0 as for `receive`. The line feed of a CRLF is
// skipped, and so is a zero byte.
static size_t peek(LineEditor *editor, int milliseconds, wchar_t *character) {
    for (;;) {
        ByteView unread = {editor->unread + editor->taken, min_of(editor->size - editor->taken, 4)};
        Utf8Scan scan = utf8_scan(unread);
        if (!scan.valid_size && scan.status == UTF8_INVALID) return *character = 0xfffd, scan.bad_size;
        if (!scan.valid_size) {
            if (!receive(editor, milliseconds)) return 0;
        } else if (!unread.bytes[0] || (unread.bytes[0] == '\n' && editor->follows_return)) {
            editor->taken++, editor->follows_return = false;
        } else {
            ByteView bytes = utf8_character_at(unread, 0);
            return *character = utf8_code_point(bytes), bytes.size;
        }
    }
}

// Every kind of line end comes out as '\r'.
static bool take(LineEditor *editor, int milliseconds, wchar_t *character) {
    size_t size = peek(editor, milliseconds, character);
    if (!size) return false;
    editor->taken += size;
    editor->follows_return = *character == '\r';
    if (*character == '\n') *character = '\r';
    return true;
}

// Ctrl-C ends a line that has text, which is then dropped. On an empty one it ends the input.
static int read_key(EditLine *line, wchar_t *key) {
    LineEditor *editor = editor_of(line);
    if (take(editor, FOREVER, key)) return 1;
    *key = '\n';
    return editor->is_interrupted && el_wline(line)->lastchar > el_wline(line)->buffer;
}

// Pastes

static bool ends_with(const ByteBuffer *characters, const wchar_t *end) {
    size_t size = wcslen(end) * sizeof *end;
    return characters->size >= size && memcmp(characters->bytes + characters->size - size, end, size) == 0;
}

// Inserts all that comes before `end`, or before a pause of so many milliseconds. Returns whether `end` came last.
static bool insert_paste(LineEditor *editor, const wchar_t *end, int pause) {
    ByteBuffer pasted = {0};
    bool is_ended = false;
    for (wchar_t character; !(is_ended && pause == FOREVER) && !pasted.failed && take(editor, pause, &character);) {
        bytes_append(&pasted, character == '\r' ? L"\n" : &character, sizeof character);
        is_ended = ends_with(&pasted, end);
    }
    if (is_ended) pasted.size -= wcslen(end) * sizeof *end;
    bytes_append(&pasted, L"", sizeof(wchar_t));
    const wchar_t *text = (const wchar_t *)pasted.bytes;
    if (pasted.failed || (*text && el_winsertstr(editor->line, text) < 0)) editor->failure = ENOMEM;
    free(pasted.bytes);
    return is_ended;
}

static unsigned char on_marked_paste(EditLine *line, wint_t key) {
    (void)key;
    insert_paste(editor_of(line), PASTE_END, FOREVER);
    return CC_REFRESH;
}

static unsigned char on_new_line(EditLine *line, wint_t key) {
    (void)key;
    return el_winsertstr(line, L"\n") < 0 ? CC_ERROR : CC_REFRESH;
}

// Text that follows a line's end at once was pasted without marks: the terminal has none, or an answer was under way.
static unsigned char on_enter(EditLine *line, wint_t key) {
    LineEditor *editor = editor_of(line);
    wchar_t next;
    bool sends = true;
    if (peek(editor, PASTE_GAP_MS, &next) && (!iswcntrl(next) || wcschr(L"\r\n\t", next))) {
        on_new_line(line, key);
        sends = insert_paste(editor, L"\n", PASTE_GAP_MS);
    }
    if (sends) el_wpush(line, L"\n"); // which is still libedit's key for that
    return CC_REFRESH;
}

// The editor

static const wchar_t *prompt(EditLine *line) {
    (void)line;
    return L"> ";
}

static void bind_keys(EditLine *line) {
    static const wchar_t *const keys[][2] = {
        {L"\r", L"chat-enter"},          {L"\033\r", L"chat-new-line"},   {PASTE_START, L"chat-paste"},
        {L"\t", L"ed-insert"},           {L"^W", L"ed-delete-prev-word"}, {L"^R", L"em-inc-search-prev"},
        {L"\033[1~", L"ed-move-to-beg"}, {L"\033[4~", L"ed-move-to-end"}, {L"\033[3~", L"ed-delete-next-char"},
        {L"\033[1;5D", L"ed-prev-word"}, {L"\033[1;5C", L"em-next-word"},
    };
    el_wset(line, EL_ADDFN, L"chat-enter", L"Send the message", on_enter);
    el_wset(line, EL_ADDFN, L"chat-new-line", L"Begin another line", on_new_line);
    el_wset(line, EL_ADDFN, L"chat-paste", L"Insert a paste", on_marked_paste);
    for (size_t i = 0; i < COUNT_OF(keys); i++) el_wset(line, EL_BIND, keys[i][0], keys[i][1], NULL);
}

static void configure(LineEditor *editor) {
    EditLine *line = editor->line;
    history_w(editor->history, &(HistEventW){0}, H_SETSIZE, HISTORY_SIZE);
    history_w(editor->history, &(HistEventW){0}, H_SETUNIQUE, 1);
    el_wset(line, EL_HIST, history_w, editor->history);
    el_wset(line, EL_CLIENTDATA, editor);
    el_wset(line, EL_GETCFN, read_key);
    el_wset(line, EL_PROMPT, prompt);
    el_wset(line, EL_EDITOR, L"emacs");
    el_wset(line, EL_SETTY, L"-d", L"-inlcr", L"-icrnl", NULL); // or a CRLF would come reversed
    bind_keys(line);
    const char *terminal = "dumb";
    el_get(line, EL_TERMINAL, &terminal);
    editor->marks_pastes = strcmp(terminal, "dumb") != 0;
}

LineEditor *line_editor_open(Error *error) {
    LineEditor *editor = calloc(1, sizeof *editor);
    if (!editor) return error_set(error, "out of memory"), NULL;
    static const int deferred[] = {SIGWINCH, SIGTSTP, SIGTERM, SIGHUP};
    sigemptyset(&editor->deferred);
    for (size_t i = 0; i < COUNT_OF(deferred); i++) sigaddset(&editor->deferred, deferred[i]);
    sigprocmask(SIG_BLOCK, &editor->deferred, NULL);
    sigset_t watched = editor->deferred;
    sigaddset(&watched, SIGINT);
    setlocale(LC_CTYPE, "C.UTF-8"); // a model's text is UTF-8, whatever the user's locale says
    if ((editor->signals = signalfd(-1, &watched, SFD_NONBLOCK | SFD_CLOEXEC)) >= 0 &&
        (editor->history = history_winit()) && (editor->line = el_init("ingot", stdin, stdout, stderr)))
        return configure(editor), editor;
    error_set(error, "cannot start the line editor: %s", strerror(errno));
    line_editor_close(editor);
    return NULL;
}

void line_editor_close(LineEditor *editor) {
    if (!editor) return;
    if (editor->line) el_end(editor->line);
    if (editor->history) history_wend(editor->history);
    if (editor->signals >= 0) close(editor->signals);
    free(editor->message.bytes);
    free(editor);
}

static const wchar_t *edit(LineEditor *editor) {
    const wchar_t *text;
    set_editing(editor, true);
    do {
        editor->is_interrupted = false;
        text = el_wgets(editor->line, NULL);
    } while (text && editor->is_interrupted);
    set_editing(editor, false);
    return text;
}

bool line_editor_read(LineEditor *editor, ByteView *message, Error *error) {
    const wchar_t *text = edit(editor);
    ByteBuffer *bytes = &editor->message;
    bytes->size = 0;
    for (const wchar_t *c = text; c && *c; c++) {
        uint8_t encoded[4];
        bytes_append(bytes, encoded, utf8proc_encode_char(*c, encoded));
    }
    if (editor->failure || bytes->failed)
        return FAIL(error, "cannot read standard input: %s", strerror(bytes->failed ? ENOMEM : editor->failure));
    if (bytes->size > 1) history_w(editor->history, &(HistEventW){0}, H_ENTER, text);
    if (!text) putchar('\n');
    *message = text ? bytes_view(bytes) : (ByteView){0};
    return true;
}
