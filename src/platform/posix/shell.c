#include "platform/spawn.h"

#if HAS_LOOP_THREAD

#include "platform/library.h"
#include "platform/posix/chained_handler.h"

#include <errno.h>
#include <spawn.h>
#include <sys/wait.h>

static void on_signal(int number, siginfo_t *info, void *context);

/* The library's lock guards them. */
static ChainedHandler chained_handlers[] = {
    {.number = SIGINT, .handler = on_signal, .always = true},
    {.number = SIGQUIT, .handler = on_signal, .always = true}};

/* A handler that came later, or another thread's `system`, can keep this one after its release. */
static void on_signal(int number, siginfo_t *info, void *context) {
  const ChainedHandler *chained = &chained_handlers[number == SIGQUIT];
  if (chained->references) return;
  chained_handler_pass_on(chained, info, context);
  if (chained->earlier.sa_handler != SIG_DFL) return;
  signal(number, SIG_DFL);
  raise(number);
}

/* A signal that the program ignores stays so, and the shell inherits that. */
static void mute_signals(Shell *shell) {
  struct sigaction action;
  library_lock();
  for (size_t i = 0; i < COUNT_OF(chained_handlers); i++) {
    signal_swap_action(chained_handlers[i].number, NULL, &action);
    shell->muted[i] = action.sa_handler != SIG_IGN;
    if (shell->muted[i]) chained_handler_retain(&chained_handlers[i]);
  }
  signal_swap_action(SIGCHLD, NULL, &action);
  library_unlock();

  /* The program's handler could reap the shell. Without one, tasks may need the signal. */
  sigset_t blocked;
  sigemptyset(&blocked);
  if (action.sa_handler != SIG_DFL) sigaddset(&blocked, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &blocked, &shell->mask);
}

static bool spawn_shell(Shell *shell, const char *command) {
  posix_spawnattr_t attributes;
  if (posix_spawnattr_init(&attributes) != 0) return false;
  posix_spawnattr_setsigmask(&attributes, &shell->mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  char *arguments[] = {"sh", "-c", (char *)command, NULL};
  pid_t pid = 0;
  int error = posix_spawn(&pid, "/bin/sh", NULL, &attributes, arguments, spawn_environment());
  posix_spawnattr_destroy(&attributes);
  shell->pid = pid;
  return !error;
}

bool shell_start(Shell *shell, const char *command) {
  /* C libraries differ on whether the shell takes such a command for an option. */
  if (command[0] == '-' || command[0] == '+') return false;
  mute_signals(shell);
  if (spawn_shell(shell, command)) return true;
  shell_finish(shell);
  return false;
}

void shell_wait(Shell *shell) {
  do shell->error = waitpid(shell->pid, &shell->status, 0) < 0 ? errno : 0;
  while (shell->error == EINTR);
  if (shell->error) shell->status = -1;
}

void shell_finish(Shell *shell) {
  library_lock();
  for (size_t i = 0; i < COUNT_OF(chained_handlers); i++)
    if (shell->muted[i]) chained_handler_release(&chained_handlers[i]);
  library_unlock();
  thread_restore_signals(&shell->mask);
}

#else

#pragma GCC diagnostic ignored "-Wunused-parameter"

bool shell_start(Shell *shell, const char *command) { return false; }
void shell_wait(Shell *shell) {}
void shell_finish(Shell *shell) {}

#endif
