#include "server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../swap/contract.h"
#include "../commands.h"
#include "../system.h"
#include "base/file.h"
#include "base/options.h"

#define LOCKS GB_SWAP_DIR "/server"
#define LOG GB_SWAP_DIR "/log"
/* Where systemd's convention, which nbdkit follows, hands over a listening socket. */
#define LISTEN_FD 3

#define POLL_US 10000
#define POLLS_A_SECOND 100
/* A GPU that has been powered down can take long to start. */
#define START_SECONDS 120
#define STOP_SECONDS 30

/* A socket that a killed server left behind. Anything else at the path is not ours to remove. */
static bool is_abandoned(const struct sockaddr_un *address)
{
	int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat file;
	bool abandoned = probe >= 0 && !lstat(address->sun_path, &file) && S_ISSOCK(file.st_mode) &&
			 connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
			 errno == ECONNREFUSED;

	if (probe >= 0)
		close(probe);
	return abandoned;
}

/* Made here, because nbdkit sets a umask of its own. */
static bool listen_privately(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char pid[16];
	mode_t mask;
	int fd, err;

	if (strlen(path) >= sizeof(address.sun_path))
		return gb_fail(false, "cannot listen on %s: a socket's path has at most %zu bytes",
			       path, sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, path, strlen(path));
	if (is_abandoned(&address))
		unlink(path);

	fd = socket(AF_UNIX, SOCK_STREAM, 0);
	mask = umask(0177);
	err = fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address));
	umask(mask);
	if (err || listen(fd, SOMAXCONN) || dup2(fd, LISTEN_FD) < 0)
		return gb_fail(false, "cannot listen on %s: %s", path,
			       errno == EADDRINUSE ? "it exists already" : strerror(errno));
	if (fd != LISTEN_FD)
		close(fd);
	snprintf(pid, sizeof(pid), "%d", getpid());
	return !setenv("LISTEN_PID", pid, 1) && !setenv("LISTEN_FDS", "1", 1);
}

static void become_server(const char *socket_path, size_t size, size_t gpu, bool for_swap)
{
	char plugin[PATH_MAX], socket_arg[128], size_arg[32], gpu_arg[32];
	const char *argv[10] = { "nbdkit", "--foreground", "--log=stderr" };
	size_t count = 3;

	if (!gb_find_library(GB_SWAP_PLUGIN, "; install nbdkit-plugin-dev, and run make again",
			     plugin) ||
	    !listen_privately(socket_path))
		return;
	snprintf(socket_arg, sizeof(socket_arg), "socket=%s", socket_path);
	snprintf(size_arg, sizeof(size_arg), "size=%zuB", size);
	snprintf(gpu_arg, sizeof(gpu_arg), "gpu=%zu", gpu);

	argv[count++] = plugin;
	argv[count++] = socket_arg;
	argv[count++] = gpu_arg;
	if (size != GB_UNSET)
		argv[count++] = size_arg;
	if (for_swap)
		argv[count] = "locks=" LOCKS;
	gb_exec_tool(argv);
	unlink(socket_path);
}

void gb_swap_serve(const char *socket_path, size_t size, size_t gpu)
{
	become_server(socket_path, size, gpu, false);
}

/* The server's id while it holds that lock, or 0. */
static pid_t holder_of(int byte)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = byte, .l_len = 1 };
	int fd = open(LOCKS, O_RDONLY | O_CLOEXEC);
	bool held = fd >= 0 && !fcntl(fd, F_GETLK, &lock) && lock.l_type != F_UNLCK;

	if (fd >= 0)
		close(fd);
	return held ? lock.l_pid : 0;
}

bool gb_swap_server_runs(void)
{
	return holder_of(GB_SWAP_LOCK_READY);
}

/* With nothing of the caller's: whoever reads its output would wait for the server to end. */
static void detach_and_serve(int log, size_t size, size_t gpu)
{
	int nothing = open("/dev/null", O_RDONLY);

	setsid();
	dup2(nothing, STDIN_FILENO);
	dup2(log, STDOUT_FILENO);
	dup2(log, STDERR_FILENO);
	for (int fd = LISTEN_FD; fd < 1024; fd++)
		close(fd);
	/* A GPU keeps its number when swap comes back on by itself. */
	unsetenv("CUDA_VISIBLE_DEVICES");
	if (!chdir("/"))
		become_server(GB_SWAP_SOCKET, size, gpu, true);
	_exit(EXIT_FAILURE);
}

static bool await_start(pid_t child)
{
	char reason[512];
	int status = 0;

	for (int poll = 0; poll < START_SECONDS * POLLS_A_SECOND; poll++) {
		if (gb_swap_server_runs())
			return true;
		if (waitpid(child, &status, WNOHANG))
			return gb_fail(false, "the server did not start: %s",
				       gb_read_line(LOG, 0, reason, sizeof(reason)) ?
					       reason :
					       strsignal(WTERMSIG(status)));
		usleep(POLL_US);
	}
	kill(child, SIGKILL);
	return gb_fail(false, "the GPU did not answer within %d s", START_SECONDS);
}

bool gb_swap_server_start(size_t size, size_t gpu)
{
	int log = open(LOG, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	pid_t child;

	/* A new file, because any user can have put a read lock on the old one. */
	unlink(LOCKS);
	child = log < 0 ? -1 : fork();
	if (!child)
		detach_and_serve(log, size, gpu);
	if (child < 0)
		gb_fail(false, "cannot start the server: %s", strerror(errno));
	if (log >= 0)
		close(log);
	return child > 0 && await_start(child);
}

static void await_unlock(int byte)
{
	for (int poll = 0; holder_of(byte) && poll < STOP_SECONDS * POLLS_A_SECOND; poll++)
		usleep(POLL_US);
}

void gb_swap_server_await_release(int part)
{
	await_unlock(GB_SWAP_LOCK_PART(part));
}

/* Each part that was used has been zeroed and freed by now, so nothing is lost by the signal. */
void gb_swap_server_stop(void)
{
	pid_t server = holder_of(GB_SWAP_LOCK_READY);

	if (server > 0)
		kill(server, SIGKILL);
	await_unlock(GB_SWAP_LOCK_READY);
	unlink(GB_SWAP_SOCKET);
}
