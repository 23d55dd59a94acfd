/* select takes only sockets, so the waker is a connection on loopback. */
#include "platform/poller.h"

#if IS_WINDOWS

#include "platform/address.h"

#define CONNECT_TIMEOUT (5 * SECOND)

/* Any process may connect to the listener meanwhile, and is turned away. */
static int accept_own(int listener, Waker *waker) {
  Address own, peer;
  int error = socket_address(waker->write_fd, false, &own);
  for (Nanos end = clock_now() + CONNECT_TIMEOUT; !error;) {
    if (!clock_left(end) || !descriptor_probe(listener, IO_READ, end)) return ETIMEDOUT;
    error = socket_accept(listener, &waker->read_fd);
    if (error) break;
    bool known = socket_address(waker->read_fd, true, &peer) == 0;
    if (known && memcmp(own.storage, peer.storage, offsetof(struct sockaddr_in, sin_zero)) == 0)
      break;
    socket_close(waker->read_fd);
    waker->read_fd = -1;
  }
  return error;
}

int waker_open(Waker *waker) {
  *waker = WAKER_CLOSED;
  Address address;
  address_from_ip(&address, "127.0.0.1", 0);
  int listener, error = socket_bind(&address, (SocketOptions){0}, &listener);
  if (error) return error;
  error = socket_address(listener, false, &address);
  if (!error) error = socket_connect(&address, (SocketOptions){0}, &waker->write_fd);
  if (!error && !descriptor_probe(waker->write_fd, IO_WRITE, clock_now() + CONNECT_TIMEOUT))
    error = ETIMEDOUT;
  if (!error) error = socket_connect_result(waker->write_fd);
  if (!error) error = accept_own(listener, waker);
  socket_close(listener);
  if (error) waker_close(waker);
  return error;
}

void waker_close(Waker *waker) {
  if (waker->read_fd >= 0) socket_close(waker->read_fd);
  if (waker->write_fd >= 0) socket_close(waker->write_fd);
  *waker = WAKER_CLOSED;
}

/* It fails only when the socket is full, and so is readable already. */
void waker_signal(const Waker *waker) { send(waker->write_fd, "", 1, 0); }

void waker_clear(const Waker *waker) {
  char signals[512];
  while (recv(waker->read_fd, signals, sizeof signals, 0) == sizeof signals) continue;
}

bool waker_wait(const Waker *waker) {
  descriptor_probe(waker->read_fd, IO_READ, NEVER);
  waker_clear(waker);
  return true;
}

#endif
