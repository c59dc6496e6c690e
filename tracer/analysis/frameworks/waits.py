"""Tells from its Python stack what a blocked thread waits for. Importing it loads no engine."""

import functools
import re
from collections.abc import Sequence
from enum import Enum, auto

from tracer.model.text_enum import TextEnum
from tracer.store.frames import Frame


class Wait(TextEnum):
    """What a blocked thread waits for. All but the first are a cost to the job."""

    WORK = "work"  # it is idle: a pool's thread, an event loop, an accept loop
    LOCK = "lock"
    DATA = "data"  # a queue or a loader that the job reads from
    RESULT = "result"  # a future, a thread, a child process or the other ranks
    IN_TASK = "in task"  # anything else while it serves a request or runs a job, such as a sleep


# A thread that waits for these is at work. One that waits for a result may be a mere launcher.
AT_WORK = (Wait.LOCK, Wait.DATA, Wait.IN_TASK)


class _Role(Enum):
    # Functions that only carry out a wait. Their caller says what it is for.
    PLUMBING = auto()
    ACQUIRE = auto()
    GET = auto()
    PUT = auto()
    SIGNAL = auto()  # an event or a condition
    JOIN = auto()
    # Their callers.
    IDLE = auto()  # whatever it waits for itself is work
    EVENT_LOOP = auto()  # the same, unless it is run to get one result
    LOADER = auto()
    TASK = auto()  # what it calls is a piece of work
    COROUTINE = auto()  # the same, unless it is a library's own, such as a heartbeat
    START = auto()  # of a thread or a worker process


# By the last two parts of the file's path; the standard library's own folder is left out.
_FUNCTIONS: dict[_Role, dict[str, str]] = {
    _Role.PLUMBING: {
        "selectors.py": "select",
        "socket.py": "readinto",
        "ssl.py": "read recv recv_into",
        "multiprocessing/connection.py": """_recv _recv_bytes _poll poll wait accept
            deliver_challenge answer_challenge""",
        "gevent/_threading.py": "acquire_with_timeout wait get",
        "sugar/poll.py": "poll",
        "backend/select.py": "zmq_poll",
        "sugar/socket.py": "poll",
        "sugar/__init__.py": "device",
        "grpc/_common.py": "wait _wait_once",
    },
    _Role.ACQUIRE: {
        "threading.py": "acquire __enter__ _acquire_restore",
        "multiprocessing/synchronize.py": "__enter__",
        "logging/__init__.py": "acquire _acquireLock",
        "filelock/_api.py": "acquire __enter__",
        "<frozen importlib._bootstrap>": "acquire",
    },
    _Role.GET: {
        "queue.py": "get",
        "multiprocessing/queues.py": "get",
        "multiprocessing/connection.py": "recv recv_bytes",
        "sugar/socket.py": "recv_multipart recv_pyobj recv_json recv_string",
    },
    _Role.PUT: {"queue.py": "put", "multiprocessing/queues.py": "put"},
    _Role.SIGNAL: {"threading.py": "wait wait_for", "multiprocessing/synchronize.py": "wait"},
    _Role.JOIN: {
        "threading.py": "join _wait_for_tstate_lock",
        "queue.py": "join",
        "futures/_base.py": "result exception wait as_completed",
        "multiprocessing/pool.py": "get wait next",
        "multiprocessing/popen_fork.py": "poll wait",
        "subprocess.py": "_try_wait _wait wait communicate _communicate",
        "distributed/distributed_c10d.py": """all_reduce all_gather all_gather_into_tensor barrier
            broadcast reduce reduce_scatter reduce_scatter_tensor all_to_all all_to_all_single
            gather scatter recv send""",
    },
    _Role.IDLE: {
        # Pools
        "futures/thread.py": "_worker",
        "futures/process.py": "_process_worker wait_result_broken_or_wakeup",
        "multiprocessing/pool.py": "worker _wait_for_updates _handle_tasks _handle_results",
        "multiprocessing/queues.py": "_feed",
        "loky/process_executor.py": "_process_worker wait_result_broken_or_wakeup",
        "_backends/_asyncio.py": "run",
        "_core/_thread_cache.py": "_work",
        "gevent/threadpool.py": "run",
        "waitress/task.py": "handler_thread",
        "_private/worker.py": "main_loop",
        "_utils/worker.py": "_worker_loop",
        "_utils/pin_memory.py": "do_one_step",
        "compile_worker/subproc_pool.py": "_recv_msg",
        # Event loops. One that is written in C has no frame below the call that runs it.
        "asyncio/runners.py": "run",
        "uvloop/__init__.py": "run",
        "gevent/hub.py": "run",
        "_ffi/loop.py": "run",
        "libuv/loop.py": "run _run_loop",
        "hubs/poll.py": "do_poll",
        "hubs/epolls.py": "do_poll",
        "_core/_io_epoll.py": "get_events",
        "internet/epollreactor.py": "doPoll",
        "waitress/wasyncore.py": "poll poll2",
        # Servers that wait for a connection or for the next request on it
        "socket.py": "accept",
        "socketserver.py": "serve_forever handle_request",
        "http/server.py": "handle_one_request",
        "workers/sync.py": "wait",
        "workers/gthread.py": "run wait_for_and_dispatch_events",
        "grpc/_server.py": "_serve wait_for_termination",
        # Launchers and supervisors, whose workers are traced themselves
        "server/api.py": "_invoke_run",
        "commands/launch.py": "simple_launcher",
        "launcher/launch.py": "main",
        "launcher/runner.py": "main",
        "multiprocessing/spawn.py": "join",
        "multiprocessing/forkserver.py": "main",
        "multiprocessing/resource_sharer.py": "_serve",
        "multiprocessing/resource_tracker.py": "main",
        "gunicorn/arbiter.py": "sleep wait_for_signals",
        "supervisors/multiprocess.py": "run",
        "supervisors/basereload.py": "pause",
        "threading.py": "_shutdown",
        # Prompts and housekeeping
        "code.py": "raw_input",
        "_pyrepl/unix_console.py": "wait",
        "ipykernel/heartbeat.py": "run",
        "ipykernel/parentpoller.py": "run",
        "ipykernel/iostream.py": "_watch_pipe_fd",
        "core/history.py": "run",
        "tqdm/_monitor.py": "run",
        "rich/live.py": "run",
        "progress/rich_progress.py": "run",
        "logging/handlers.py": "dequeue",
    },
    _Role.EVENT_LOOP: {"asyncio/base_events.py": "_run_once"},
    _Role.LOADER: {"data/dataloader.py": "_try_get_data"},
    _Role.TASK: {
        "futures/thread.py": "run",
        "futures/process.py": "_process_worker",
        "multiprocessing/pool.py": "worker",
        "_backends/_asyncio.py": "run",
        "gevent/threadpool.py": "__run_task",
        "socketserver.py": "finish_request",
        "waitress/task.py": "service",
        "_private/worker.py": "main_loop",
        "_utils/fetch.py": "fetch",
        "core/interactiveshell.py": "run_code",
    },
    _Role.COROUTINE: {"asyncio/events.py": "_run"},
    _Role.START: {
        "threading.py": "run _bootstrap_inner",
        "multiprocessing/process.py": "run _bootstrap",
    },
}
_ROLES: dict[tuple[str, str], frozenset[_Role]] = {}
for _role, _files in _FUNCTIONS.items():
    for _file, _names in _files.items():
        for _name in _names.split():
            _ROLES[_file, _name] = _ROLES.get((_file, _name), frozenset()) | {_role}

_CONTEXTS = frozenset({_Role.TASK, _Role.COROUTINE, _Role.START})
_CARRY_OUT = (_Role.JOIN, _Role.GET, _Role.PUT, _Role.ACQUIRE, _Role.SIGNAL, _Role.PLUMBING)
_STANDARD_LIBRARY = re.compile(r"^python3[\d.]*t?(?:zip)?/")
# A wait in a function that is written in C has no frame, so the text of the line tells.
_CALLS = (
    (_Role.ACQUIRE, re.compile(r"\.acquire\(|^with [\w.\[\], ]+:|^with .*(?i:lock|mutex)\b")),
    (_Role.GET, re.compile(r"\.(?:get|recv)\((?:\)|timeout|block|True)")),
)
_KEEPS_VALUE = re.compile(r"[\w.\[\], ]+ \+?= ")
_BLOCKING_WRAPPER = re.compile(r"(?<![Aa])sync")  # such as `run_sync`
_RUNS_A_TASK = re.compile(r"\bfunc[(,]|\.fn\(")
_NAMES_WORK = re.compile(r"job|task|work|request|inbox", re.IGNORECASE)
_NAMES_RESULT = re.compile(r"result|repl[yi]|response|answer|done|finished", re.IGNORECASE)
_NAMES_DATA = re.compile(r"loader|prefetch", re.IGNORECASE)
_MAX_LOOP_DEPTH = 2  # frames between the start of a worker and the wait of its main loop


def wait_of(frames: Sequence[Frame]) -> Wait | None:
    """What a blocked thread with these frames, innermost first, waits for.

    None if the stack does not tell, as for a sleep in a thread of the user's.
    """
    roles = [_roles_of(frame.file, frame.function) for frame in frames]
    # A queue waits on a condition, and a future too, so the outermost of these functions counts.
    depth = 0
    means: _Role | None = None
    while depth < len(roles) and (found := [r for r in _CARRY_OUT if r in roles[depth]]):
        means = means if found[0] is _Role.PLUMBING else found[0]
        depth += 1
    if depth == len(roles):
        return None
    caller, source = roles[depth], (frames[depth].source or "").strip()
    if _Role.EVENT_LOOP in caller:
        return Wait.RESULT if _is_run_for_a_result(frames[depth:], roles[depth:]) else Wait.WORK
    if _Role.IDLE in caller:
        return Wait.IN_TASK if not depth and _RUNS_A_TASK.search(source) else Wait.WORK
    if _Role.LOADER in caller:
        return Wait.DATA
    if not depth:
        means = next((role for role, call in _CALLS if call.search(source)), None)
    if means is _Role.ACQUIRE:
        return Wait.LOCK
    return _by_context(means, frames[depth:], roles[depth:], source)


def _is_run_for_a_result(frames: Sequence[Frame], roles: Sequence[frozenset[_Role]]) -> bool:
    """Whether an event loop runs only until its caller has a value, and is no server's own."""
    caller = next((at for at, frame in enumerate(frames) if "/asyncio/" not in frame.file), None)
    if caller is None or not any("until_complete" in frame.function for frame in frames[:caller]):
        return False
    outer = _nearest_context(outside := roles[caller + 1 :])
    return bool(
        (outer is not None and _Role.START not in outside[outer])
        or _KEEPS_VALUE.match((frames[caller].source or "").strip())
        or _BLOCKING_WRAPPER.search(frames[caller].function)
    )


def _nearest_context(roles: Sequence[frozenset[_Role]]) -> int | None:
    """The position of the innermost frame that runs a task or starts a worker."""
    return next((at for at, role in enumerate(roles) if role & _CONTEXTS), None)


def _by_context(
    means: _Role | None, frames: Sequence[Frame], roles: Sequence[frozenset[_Role]], source: str
) -> Wait | None:
    """Judge a wait by what the thread is, and by what the line calls the thing that it waits on."""
    outer = _nearest_context(roles)
    context = frozenset() if outer is None else roles[outer]
    is_users = any(frame.user for frame in frames[:outer])
    is_in_task = _Role.TASK in context or (_Role.COROUTINE in context and is_users)
    is_worker_loop = _Role.START in context and (outer or 0) <= _MAX_LOOP_DEPTH
    if means is _Role.JOIN:  # a library's own thread may only watch another thread or a child
        return Wait.RESULT if is_users or is_in_task or not context else None
    if means in (_Role.GET, _Role.SIGNAL):
        function = frames[0].function
        if _NAMES_RESULT.search(source) and means is _Role.GET:
            return Wait.RESULT
        if function.endswith(("__next__", "__iter__")) or _NAMES_DATA.search(source):
            return Wait.DATA
        if is_worker_loop or (means is _Role.GET and _NAMES_WORK.search(source)):
            return Wait.WORK
    if means is _Role.PUT and is_worker_loop:  # a producer that is ahead of its consumer
        return Wait.WORK
    if is_in_task:
        return Wait.RESULT if means in (_Role.GET, _Role.SIGNAL) else Wait.IN_TASK
    is_main_thread = outer is None and frames[-1].function in ("<module>", "_run_module_as_main")
    return Wait.DATA if means is _Role.GET and is_main_thread else None


@functools.lru_cache(maxsize=8192)
def _roles_of(file: str, function: str) -> frozenset[_Role]:
    ending = _STANDARD_LIBRARY.sub("", "/".join(file.split("/")[-2:]))
    return _ROLES.get((ending, function.rpartition(".")[2]), frozenset())
