/* The limit for HTTP clients: one write and one read for each request, and no Lua. It takes the
 * arguments and the input that web/evloop_client.lua describes. */

#define _GNU_SOURCE

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define REQUEST "GET /hello HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"

enum { MAX_CONNECTIONS = 128 };

typedef struct Connection {
  int fd;
  long requests_left;
} Connection;

static void check(bool succeeded, const char *what) {
  if (succeeded) return;
  fprintf(stderr, "client: %s failed\n", what);
  exit(EXIT_FAILURE);
}

static void open_connection(Connection *connection, int poller, long port) {
  struct sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct epoll_event event = {.events = EPOLLIN, .data.ptr = connection};
  int fd = connection->fd = socket(AF_INET, SOCK_STREAM, 0);
  check(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0, "connect");
  check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0, "setsockopt");
  check(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) == 0, "epoll_ctl");
}

static void send_request(Connection *connection) {
  connection->requests_left--;
  check(send(connection->fd, REQUEST, sizeof REQUEST - 1, 0) > 0, "send");
}

/* The server sends each small response in one write, so a read holds exactly one. */
static void read_response(Connection *connection, const char *body) {
  char input[1024];
  ssize_t size = recv(connection->fd, input, sizeof input, 0), length = (ssize_t)strlen(body);
  check(size > length && memcmp(input + size - length, body, length) == 0, "recv");
}

static long read_responses(int poller, long total, const char *body) {
  long received = 0;
  while (received < total) {
    struct epoll_event events[MAX_CONNECTIONS];
    int count = epoll_wait(poller, events, MAX_CONNECTIONS, -1);
    check(count >= 0, "epoll_wait");
    for (int i = 0; i < count; i++, received++) {
      Connection *connection = events[i].data.ptr;
      read_response(connection, body);
      if (connection->requests_left > 0) send_request(connection);
    }
  }
  return received;
}

int main(int argc, char **argv) {
  static Connection connections[MAX_CONNECTIONS];
  long count = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
  check(count > 0 && count <= MAX_CONNECTIONS, "reading the arguments PORT TASKS BODY");
  int poller = epoll_create1(0);
  for (long i = 0; i < count; i++)
    open_connection(&connections[i], poller, strtol(argv[1], NULL, 10));
  for (char line[32]; fgets(line, sizeof line, stdin);) {
    long requests = strtol(line, NULL, 10);
    for (long i = 0; i < count; i++) {
      connections[i].requests_left = requests;
      send_request(&connections[i]);
    }
    printf("%ld\n", read_responses(poller, count * requests, argv[3]));
    fflush(stdout);
  }
  return 0;
}
