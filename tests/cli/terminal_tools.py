"""A real terminal: tmux, with a server and a socket of its own."""

import shlex
import subprocess
import time

PATIENCE = 60  # seconds; only a failing test waits so long


class Terminal:
    def __init__(self, folder, *command, columns=100, rows=24):
        self.folder = folder
        line = shlex.join(map(str, ["env", f"HOME={folder}", "LC_ALL=C", "TERM=screen", *command]))
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "-c", folder, line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")

    def tmux(self, *words, text=None):
        command = ["tmux", "-u", "-S", "socket", "-f", "/dev/null", *map(str, words)]  # a socket's path must be short
        return subprocess.run(command, cwd=self.folder, input=text, stdout=subprocess.PIPE, check=True).stdout.decode()

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, text):
        self.type(text)
        self.press("Enter")

    def paste(self, text, *flags):
        """-p marks it if the program has asked for that, and -r keeps line feeds, which otherwise become returns."""
        self.tmux("load-buffer", "-", text=text.encode())
        self.tmux("paste-buffer", *flags)

    def screen(self):
        """With what has scrolled away, and without spaces at the ends of lines."""
        return "\n".join(line.rstrip() for line in self.tmux("capture-pane", "-pJ", "-S", "-").splitlines()).rstrip()

    def wait_for(self, text, anywhere=False):
        """Until the screen ends with that."""
        deadline = time.monotonic() + PATIENCE
        while True:
            screen = self.screen()
            if text in screen if anywhere else screen.endswith(text):
                return screen
            assert time.monotonic() < deadline, screen
            time.sleep(0.02)
