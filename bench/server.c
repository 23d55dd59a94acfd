/* The limit for the HTTP workloads: one read and one write for each batch of requests, and no
 * Lua. It prints its port, serves until its last client has left, and then prints the number of
 * requests and its CPU time in nanoseconds. */

#define _GNU_SOURCE

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define RESPONSE "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!"

enum { RESPONSE_SIZE = sizeof RESPONSE - 1, INPUT_SIZE = 4096, MOST_DESCRIPTORS = 1024 };

static char responses[INPUT_SIZE * RESPONSE_SIZE];
static size_t unfinished_line[MOST_DESCRIPTORS]; /* its length so far, for each connection */
static long served;

static int check(int result, const char *what) {
  if (result >= 0) return result;
  perror(what);
  exit(EXIT_FAILURE);
}

static void watch(int poller, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  check(fd < MOST_DESCRIPTORS ? epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) : -1, "epoll_ctl");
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

/* Returns whether the client is still there. */
static bool answer(int fd) {
  char input[INPUT_SIZE];
  ssize_t size = recv(fd, input, sizeof input, 0);
  if (size <= 0) return false;
  size_t count = count_requests(input, input + size, &unfinished_line[fd]);
  served += (long)count;
  return send(fd, responses, count * RESPONSE_SIZE, MSG_NOSIGNAL) >= 0;
}

int main(void) {
  for (int i = 0; i < INPUT_SIZE; i++)
    memcpy(responses + i * RESPONSE_SIZE, RESPONSE, RESPONSE_SIZE);
  int listener = listen_on_loopback(), poller = check(epoll_create1(0), "epoll_create1");
  watch(poller, listener);
  clock_t started = clock();
  for (int clients = 0; clients > 0 || served == 0;) {
    struct epoll_event events[128];
    int count = check(epoll_wait(poller, events, 128, -1), "epoll_wait");
    for (int i = 0; i < count; i++) {
      int fd = events[i].data.fd;
      if (fd == listener) {
        watch(poller, check(accept(listener, NULL, NULL), "accept"));
        clients++;
      } else if (!answer(fd)) {
        unfinished_line[fd] = 0;
        close(fd);
        clients--;
      }
    }
  }
  printf("%ld %.0f\n", served, (double)(clock() - started) * 1e9 / CLOCKS_PER_SEC);
  return 0;
}
