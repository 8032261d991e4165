"""A second process, which runs functions of the calling script."""

import os
import pickle
import subprocess
import sys


class Partner:
    """Starts the script again with the argument `serve`, at which it must call serve()."""

    def __init__(self, env=None):
        command = [sys.executable, sys.argv[0], "serve"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)

    def __call__(self, function, *arguments):
        pickle.dump((function.__name__, arguments), self.process.stdin)
        self.process.stdin.flush()
        answer = pickle.load(self.process.stdout)
        if isinstance(answer, RuntimeError):
            raise answer
        return answer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=30)


def serve(functions):
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = functions[name](*arguments)
        except Exception as error:
            answer = RuntimeError(f"the partner's {name}: {error}")
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def main(functions):
    """Runs the function that the command line names, or serves."""
    serve(functions) if sys.argv[1] == "serve" else functions[sys.argv[1]](*sys.argv[2:])


def exit_now():
    sys.stdout.flush()
    os._exit(0)
