/* The library that CUDA's driver loads for `tracer run --device`.
 *
 * One thread of its own makes every call of CUPTI. A thread of the job waits for that one only
 * briefly and with a limit: as CUDA starts, as another profiler starts, and at exit. Nothing here
 * prints, and whatever fails leaves the job running without it. */
#define _GNU_SOURCE
#include "activity.h"
#include "others.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define FLUSH_EVERY_MS 100
#define START_TIMEOUT_MS 1000
#define STOP_TIMEOUT_MS 5000

/* Of what it was built from; scripts/build_device_library.py looks for it. */
__attribute__((used, visibility("default"))) const char tracer_source_digest[] = SOURCE_DIGEST;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static enum state state = STATE_STARTING;
static enum state wanted = STATE_COLLECTING;
static struct header *header;
static int tracer = -1;
static pid_t own_pid;

/* Returns `*watched` once it is beyond `value`, or after the timeout. */
static enum state await_beyond(const enum state *watched, enum state value, int timeout_ms)
{
	uint64_t until_ns = now_ns() + timeout_ms * 1000000ull;
	struct timespec until = {until_ns / 1000000000, until_ns % 1000000000};

	pthread_mutex_lock(&lock);
	while (*watched <= value && !pthread_cond_timedwait(&changed, &lock, &until))
		;
	value = *watched;
	pthread_mutex_unlock(&lock);
	return value;
}

/* The first reason to stop is the one that stays. */
static void announce(enum state *variable, enum state value)
{
	pthread_mutex_lock(&lock);
	if (*variable <= STATE_COLLECTING)
		*variable = value;
	__atomic_store_n(&header->state, state, __ATOMIC_RELEASE);
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

static void stop_for(enum state reason)
{
	int saved = errno;

	if (getpid() == own_pid) { /* a forked child has no thread to wait for */
		announce(&wanted, reason);
		await_beyond(&state, STATE_COLLECTING, STOP_TIMEOUT_MS);
	}
	errno = saved;
}

static void on_exit_of_job(void)
{
	stop_for(STATE_EXITED);
}

static void on_other_profiler(void)
{
	stop_for(STATE_GAVE_WAY);
}

/* The socket is never read or closed: the job may have closed it, and used its number again. */
static int tracer_has_left(void)
{
	struct pollfd socket = {tracer, POLLRDHUP, 0};

	return poll(&socket, 1, 0) > 0;
}

static enum state collect(void)
{
	enum state reason;

	do {
		reason = await_beyond(&wanted, STATE_COLLECTING, FLUSH_EVERY_MS);
		/* The tracer has seen a profiler start that we could not. CUPTI is that one's by now. */
		if (__atomic_load_n(&header->give_way, __ATOMIC_RELAXED))
			return STATE_GAVE_WAY;
		if (reason == STATE_COLLECTING && tracer_has_left())
			reason = STATE_STOPPED;
		if (reason == STATE_COLLECTING)
			activity_flush();
	} while (reason == STATE_COLLECTING);
	activity_stop(reason != STATE_STOPPED);
	return reason;
}

static void *run(void *unused)
{
	enum state result = activity_load(header);

	/* Only now, so that it runs before the handlers of a CUPTI that we have just loaded. */
	atexit(on_exit_of_job);
	if (result == STATE_COLLECTING) {
		watch_other_profilers(on_other_profiler);
		result = await_beyond(&wanted, STATE_COLLECTING, 0);
	}
	if (result == STATE_COLLECTING)
		result = activity_start(header);
	if (result == STATE_COLLECTING) {
		atexit(on_exit_of_job); /* and before those that CUPTI added as it started */
		header->started_ns = now_ns();
		announce(&state, STATE_COLLECTING);
		result = collect();
	}
	ring_report_lost(1);
	header->stopped_ns = now_ns();
	announce(&state, result);
	return 0;
}

/* `setting` is the name of an abstract socket, a colon, and the word that the tracer expects. */
static int connect_to_tracer(const char *setting)
{
	const char *colon = strchr(setting, ':');
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	size_t length = colon ? colon - setting : sizeof(address.sun_path);
	struct ucred peer;
	socklen_t peer_size = sizeof(peer);
	int ring = -1, has_sent = 0;

	if (length >= sizeof(address.sun_path))
		return 0;
	memcpy(address.sun_path + 1, setting, length);
	if ((tracer = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
		return 0;
	if (!connect(tracer, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) &&
	    !getsockopt(tracer, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) &&
	    (!peer.uid || peer.uid == geteuid()) && (ring = ring_open(&header)) >= 0) {
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(ring))] = {0};
		struct iovec word = {(void *)(colon + 1), strlen(colon + 1)};
		struct msghdr message = {.msg_iov = &word, .msg_iovlen = 1, .msg_control = control,
					 .msg_controllen = sizeof(control)};

		*CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof(ring)), SOL_SOCKET, SCM_RIGHTS};
		memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &ring, sizeof(ring));
		header->loaded_ns = now_ns();
		has_sent = sendmsg(tracer, &message, MSG_NOSIGNAL) > 0;
		close(ring);
	}
	if (!has_sent)
		close(tracer);
	return has_sent;
}

static int start_thread(void)
{
	pthread_condattr_t clock;
	pthread_t thread;
	sigset_t all, before;

	pthread_condattr_init(&clock);
	pthread_condattr_setclock(&clock, CLOCK_MONOTONIC);
	pthread_cond_init(&changed, &clock);
	sigfillset(&all); /* the job's signals are for its own threads */
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int failed = pthread_create(&thread, 0, run, 0);

	pthread_sigmask(SIG_SETMASK, &before, 0);
	if (failed) {
		strcpy(header->refusal, "no thread could be started");
		announce(&state, STATE_REFUSED);
		return 0;
	}
	pthread_setname_np(thread, "tracer-device");
	pthread_detach(thread);
	return 1;
}

__attribute__((visibility("default"))) int InitializeInjection(void)
{
	const char *setting = getenv("TRACER_DEVICE_SOCKET");
	pid_t nobody = 0;
	int saved = errno;

	if (setting && __atomic_compare_exchange_n(&own_pid, &nobody, getpid(), 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) &&
	    connect_to_tracer(setting) && start_thread())
		await_beyond(&state, STATE_STARTING, START_TIMEOUT_MS); /* or the first kernels would be missed */
	errno = saved;
	return 1;
}
