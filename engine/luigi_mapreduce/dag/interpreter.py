"""Handing a run to a fresh Python, with the same code and constants as this one holds."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial

from luigi_mapreduce.dag import processes
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.store.code import Code, is_ours
from luigi_mapreduce.store.constants import Slot

Work = Callable[[], str | None]

OTHER_CODE = "\0"
# Until our handlers are in place, Ctrl-C should end it without a traceback.
START = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = {path!r}
from luigi_mapreduce.dag.interpreter import serve
serve({answer}, {parent})
"""


def in_fresh_interpreter(work: Work, code: Code) -> str | None:
    """Call `work` in a new Python. Classes from a script or a notebook travel by value, so neither is run again.

    The user's other modules are imported there. If that gives other code or constants, they travel by value too.
    """
    if not code.is_edited():
        said = _call(_pickled(partial(_if_same, code, code.constants().digests(), work), ()))
        if said != OTHER_CODE:
            return said
    return _call(_pickled(work, (name for name in code.modules if not is_ours(name))))


def serve(answer: int, parent: int) -> None:
    """The fresh interpreter's side."""
    import cloudpickle

    processes.become_helper(parent)
    said = cloudpickle.load(sys.stdin.buffer)()
    with open(answer, "w") as pipe:
        pipe.write(json.dumps(said))


def _if_same(code: Code, constants: dict[Slot, str], work: Work) -> str | None:
    return work() if code.constants().digests() == constants else OTHER_CODE


def _pickled(work: Work, by_value: Iterable[str]) -> bytes:
    import cloudpickle

    modules = {sys.modules[name] for name in ("__mp_main__", *by_value) if name in sys.modules}
    with ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(work)  # type: ignore[no-any-return]
        except Exception as error:
            raise RunError(f"The job holds something that cannot be sent to a worker process: {error}") from None


def _call(payload: bytes) -> str | None:
    answer, answer_end = os.pipe()
    start = START.format(path=list(map(str, sys.path)), answer=answer_end, parent=os.getpid())
    with (
        open(answer) as pipe,
        subprocess.Popen([sys.executable, "-c", start], stdin=subprocess.PIPE, pass_fds=[answer_end]) as helper,
    ):
        os.close(answer_end)
        assert helper.stdin
        try:
            with suppress(BrokenPipeError), helper.stdin:
                helper.stdin.write(payload)
            said = pipe.read()
            helper.wait()
        except KeyboardInterrupt:
            helper.terminate()
            helper.wait()
            raise
    if helper.returncode or not said:
        raise RunError(f"The process that ran the job ended with code {helper.returncode}. Run again to resume.")
    return json.loads(said)  # type: ignore[no-any-return]
