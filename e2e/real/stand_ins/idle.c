// Waits for TERM. It stands in for the sandbox's pause, and for daemons whose work no test sees.
#include <signal.h>
#include <unistd.h>

static void leave(int number)
{
	_exit(0);
}

int main(void)
{
	signal(SIGTERM, leave);
	signal(SIGCHLD, SIG_IGN);
	for (;;)
		pause();
}
