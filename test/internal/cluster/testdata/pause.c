/* Waits to be stopped. Given an argument it exits at once, as the health check of kubeadm upgrade expects. */
#include <signal.h>
#include <unistd.h>

static void stop(int number) { _exit(0); }

int main(int argc, char **argv) {
	/* The first process of a container gets only the signals that it handles. */
	signal(SIGTERM, stop);
	if (argc == 1)
		pause();
	return 0;
}
