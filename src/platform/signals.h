/* Signals, by name, and as bytes on a pipe. While a signal has subscribers, in any state of the
 * process, its earlier handler is set aside. A signal that none of them takes is raised again when
 * the last one leaves. */
#ifndef EVLOOP_PLATFORM_SIGNALS_H
#define EVLOOP_PLATFORM_SIGNALS_H

#include "platform/config.h"

BEGIN_INTERNAL

typedef struct Subscription Subscription;

/* Takes a name such as "TERM" or "SIGTERM", in any letter case. Returns 0 for an unknown one. */
int signal_number(const char *name);

/* Returns NULL for a signal that has no portable name. */
const char *signal_name(int number);

/* Some cannot be caught, some mean a crash, and SIGURG serves for safe points. */
bool signal_can_be_watched(int number);

/* Writes each such signal to `fd`, as a byte that is its number. That is an unblocked pipe, which
 * subscriptions may share, and which stays open until they have ended. NULL if there is no memory.
 */
Subscription *signal_subscribe(int number, int fd);
void signal_unsubscribe(Subscription *subscription);

/* Says that a waiter has the signal. That stands for all of its number that have come so far, which
 * the system might have merged as well. Returns a ticket with which to undo it. */
unsigned signal_take(int number);
void signal_give_back(int number, unsigned ticket);

END_INTERNAL

#endif
