/* What the Windows build lacks: standard streams, terminals, Unix sockets, watching files, signals
 * and child processes. Each fails with ENOSYS, whose message says so. */
#include "platform/errors.h"

#if IS_WINDOWS

#include "platform/address.h"
#include "platform/descriptor.h"
#include "platform/notify.h"
#include "platform/signals.h"
#include "platform/spawn.h"
#include "platform/terminal.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

int descriptor_of_file(FILE *file) { return -1; }
bool descriptor_same_file(int one, int other) { return false; }
int descriptor_open_standard(int standard, int *fd, DescriptorType *type) { return ENOSYS; }
Transfer shared_pipe_read(int fd, char *buffer, size_t size) { return -ENOSYS; }
Transfer shared_pipe_write(int fd, const Slice *slices, int count) { return -ENOSYS; }
Transfer descriptor_try_read(int fd, char *buffer, size_t size) { return -ENOSYS; }

int terminal_test_file(FILE *file, bool *is_terminal) { return ENOSYS; }
int terminal_size(int *columns, int *rows) { return ENOSYS; }
int terminal_retain_raw(void) { return ENOSYS; }
void terminal_release_raw(void) {}

int address_from_path(Address *address, const char *path, size_t length) { return ENOSYS; }
Slice address_path(const Address *address) { return (Slice){"", 0}; }
int socket_set_permissions(const Address *address, unsigned permissions) { return ENOSYS; }
size_t socket_undelivered(int fd, bool unacknowledged) { return UNDELIVERED_UNKNOWN; }

int notify_group_open(NotifyGroup **group, int *fd) { return ENOSYS; }
void notify_group_close(NotifyGroup *group) {}
void notify_group_read(NotifyGroup *group) {}
void notify_group_run(NotifyGroup *group) {}
int notifier_open(Notifier *notifier, NotifyGroup *group, const char *path) { return ENOSYS; }
void notifier_close(Notifier *notifier) {}

/* Every name passes, so that the error is the one from subscribing. */
int signal_number(const char *name) { return 1; }
const char *signal_name(int number) { return NULL; }
bool signal_can_be_watched(int number) { return true; }
int pipe_open_unblocked(int fds[2]) { return ENOSYS; }
Subscription *signal_subscribe(int number, int fd) { return NULL; }
void signal_unsubscribe(Subscription *subscription) {}
unsigned signal_take(int number) { return 0; }
void signal_give_back(int number, unsigned ticket) {}

char **spawn_environment(void) { return NULL; }
bool spawn_can_use(int fd, int standard) { return true; }
void spawn_set_blocking(int fd, bool blocking) {}
int spawn_child(const Command *command, int *pid, int pipes[3]) { return ENOSYS; }
int spawn_exit_descriptor(int pid) { return -1; }
int spawn_peek_exit(int pid, Exit *exit) { return ENOSYS; }
void spawn_reap(int pid) {}
bool spawn_group_has_ended(int group) { return false; }
int spawn_signal(int pid, bool whole_group, int signal) { return ENOSYS; }

#endif
