"""`python -m readerstudy.site.parent_watchdog MODULE ...` runs MODULE until the parent closes its stdin pipe."""

import os
import runpy
import sys
import threading


def exit_on_pipe_close(descriptor: int) -> None:
    """Exit this process and its forked children when the write end of the pipe `descriptor` closes."""

    def wait_and_exit() -> None:
        os.read(descriptor, 1)
        os._exit(1)

    def start_watchdog() -> None:
        threading.Thread(target=wait_and_exit, daemon=True).start()

    start_watchdog()
    os.register_at_fork(after_in_child=start_watchdog)


if __name__ == "__main__":
    exit_on_pipe_close(os.dup(sys.stdin.fileno()))
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
