/* Prints the addresses that the C library's resolver finds for a name. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	if (argc != 2)
		return 2;
	if (getaddrinfo(argv[1], NULL, &hints, &found) != 0)
		return 0;
	for (; found; found = found->ai_next) {
		char text[64];
		if (getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST) != 0)
			return 1;
		puts(text);
	}
	return 0;
}
