#include "platform/stdio_input.h"

#if HAS_LOOP_THREAD

#include "platform/library.h"
#include "platform/poller/scan.h"

#include <dlfcn.h>

/* A signal that another thread has handled does not end a poll on this one. */
#define SIGNAL_CHECK_INTERVAL (100 * MILLISECOND)

typedef int GetKey(FILE *);

/* The library's lock guards it. */
static struct Editor {
  GetKey **slot, *get_key; /* rl_getc_function, and its value before ours */
  void (*check_signals)(void);
  int (*pending_signal)(void);
  void (*restore_terminal)(void);
  KeyWaiter *waiter;
  void *owner;
  const _Atomic uintptr_t *thread;
} editor;

static atomic_bool is_waiting;

typedef struct KeyWait {
  struct pollfd entry;
  int (*pending_signal)(void);
} KeyWait;

static void wait_for_key(void *argument) {
  KeyWait *wait = argument;
  is_waiting = true;
  while (scan_any(&wait->entry, 1, clock_now() + SIGNAL_CHECK_INTERVAL) == 0 &&
         !wait->pending_signal())
    continue;
  is_waiting = false;
}

/* A task may end the process while Readline has the terminal in raw mode. */
static void on_exit_call(void) {
  if (is_waiting) editor.restore_terminal();
}

/* It has no owner unless that belongs to this thread, and so cannot be freed meanwhile. */
static struct Editor current_editor(void) {
  library_lock();
  struct Editor copy = editor;
  if (copy.owner && *copy.thread != thread_identity()) copy.owner = NULL;
  library_unlock();
  return copy;
}

/* Readline's signal handlers only take note, and leave the work to rl_check_signals. */
static int get_key(FILE *file) {
  struct Editor now = current_editor();
  KeyWait wait = {{.fd = fileno(file), .events = POLLIN}, now.pending_signal};
  while (now.owner) {
    now.check_signals();
    if (scan_any(&wait.entry, 1, AT_ONCE) > 0 || !stdio_prepare_to_wait(file)) break;
    if (!now.waiter(now.owner, wait_for_key, &wait)) break;
  }
  return now.get_key(file);
}

/* Lua 5.5 may load Readline with dlopen, which keeps its symbols out of the global ones. */
static void *find_symbol(const char *name) {
  static const char *const libraries[] = {"libreadline.so", "libreadline.so.8",
                                          "libreadline.dylib"};
  void *symbol = dlsym(RTLD_DEFAULT, name);
  for (size_t i = 0; !symbol && i < COUNT_OF(libraries); i++) {
    void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
    if (library) symbol = dlsym(library, name); /* it stays open, as we keep its addresses */
  }
  while (dlerror()) continue; /* the second call frees the message of a failure */
  return symbol;
}

void line_editor_attach(KeyWaiter *waiter, void *owner, const _Atomic uintptr_t *thread) {
  GetKey **slot = find_symbol("rl_getc_function");
  void *check_signals = slot ? find_symbol("rl_check_signals") : NULL;
  void *pending_signal = slot ? find_symbol("rl_pending_signal") : NULL;
  void *restore_terminal = slot ? find_symbol("rl_deprep_terminal") : NULL;
  if (!check_signals || !pending_signal || !restore_terminal) return;
  library_lock();
  /* A function that somebody has put over ours may be calling ours, and must not be called back. */
  if (!editor.owner && *slot && (!editor.get_key || *slot == editor.get_key)) {
    if (!editor.slot) library_at_exit(on_exit_call);
    editor = (struct Editor){slot,
                             *slot,
                             (void (*)(void))check_signals,
                             (int (*)(void))pending_signal,
                             (void (*)(void))restore_terminal,
                             waiter,
                             owner,
                             thread};
    *slot = get_key;
  }
  library_unlock();
}

void line_editor_detach(const void *owner) {
  library_lock();
  if (editor.owner == owner) {
    editor.owner = NULL;
    if (*editor.slot == get_key) *editor.slot = editor.get_key;
  }
  library_unlock();
}

#endif
