/* The limit for servers: one read and one write for each batch of requests, and no Lua.
 * Usage: server RESPONSE. It prints its port, and gives that response to every request. If the
 * status is 101, it then echoes the client's WebSocket frames. */

#define _GNU_SOURCE

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { INPUT_SIZE = 16384, MAX_RESPONSE = 256, MAX_DESCRIPTORS = 1024 };
enum { FRAME_HEAD = 2, MASK_SIZE = 4, MASKED_HEAD = FRAME_HEAD + MASK_SIZE, LENGTH_BITS = 0x7f };

typedef struct Client {
  size_t unfinished_line; /* its length so far */
  bool upgraded;
} Client;

static Client clients[MAX_DESCRIPTORS];
static char responses[INPUT_SIZE * MAX_RESPONSE];
static size_t response_size;
static bool upgrades;

static int check(int result, const char *what) {
  if (result >= 0) return result;
  perror(what);
  exit(EXIT_FAILURE);
}

static void watch(int poller, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  check(fd < MAX_DESCRIPTORS ? epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) : -1, "epoll_ctl");
}

static int listen_on_loopback(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  int fd = check(socket(AF_INET, SOCK_STREAM, 0), "socket");
  check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "setsockopt");
  check(bind(fd, (struct sockaddr *)&address, size), "bind");
  check(listen(fd, SOMAXCONN), "listen");
  check(getsockname(fd, (struct sockaddr *)&address, &size), "getsockname");
  printf("%d\n", ntohs(address.sin_port));
  fflush(stdout);
  return fd;
}

/* A line that holds only its carriage return ends a request. */
static size_t count_requests(const char *next, const char *end, size_t *length) {
  size_t count = 0;
  for (const char *newline; (newline = memchr(next, '\n', end - next)); next = newline + 1) {
    count += *length + (newline - next) == 1;
    *length = 0;
  }
  *length += end - next;
  return count;
}

/* The client waits for the echo of each short frame, so a read holds exactly one. */
static bool echo_frame(int fd, const char *frame, size_t size) {
  if (size < MASKED_HEAD) return false;
  size_t length = frame[1] & LENGTH_BITS;
  if (size != MASKED_HEAD + length) return false;
  char echo[FRAME_HEAD + LENGTH_BITS] = {frame[0], (char)length};
  for (size_t i = 0; i < length; i++)
    echo[FRAME_HEAD + i] = (char)(frame[MASKED_HEAD + i] ^ frame[FRAME_HEAD + i % MASK_SIZE]);
  return send(fd, echo, FRAME_HEAD + length, MSG_NOSIGNAL) >= 0;
}

/* Returns whether the client is still there. */
static bool answer(int fd) {
  Client *client = &clients[fd];
  char input[INPUT_SIZE];
  ssize_t size = recv(fd, input, sizeof input, 0);
  if (size <= 0) return false;
  if (client->upgraded) return echo_frame(fd, input, size);
  size_t count = count_requests(input, input + size, &client->unfinished_line);
  client->upgraded = upgrades && count > 0;
  return send(fd, responses, count * response_size, MSG_NOSIGNAL) >= 0;
}

int main(int argc, char **argv) {
  if (argc != 2 || strlen(argv[1]) > MAX_RESPONSE) {
    fprintf(stderr, "usage: server RESPONSE, of at most %d bytes\n", MAX_RESPONSE);
    return EXIT_FAILURE;
  }
  response_size = strlen(argv[1]);
  upgrades = strstr(argv[1], "HTTP/1.1 101 ") == argv[1];
  for (size_t i = 0; i < INPUT_SIZE; i++)
    memcpy(responses + i * response_size, argv[1], response_size);
  int listener = listen_on_loopback(), poller = check(epoll_create1(0), "epoll_create1");
  watch(poller, listener);
  for (;;) {
    struct epoll_event events[128];
    int count = check(epoll_wait(poller, events, 128, -1), "epoll_wait");
    for (int i = 0; i < count; i++) {
      int fd = events[i].data.fd;
      if (fd == listener) {
        watch(poller, check(accept(listener, NULL, NULL), "accept"));
      } else if (!answer(fd)) {
        clients[fd] = (Client){0};
        close(fd);
      }
    }
  }
}
