#include "platform/config.h"

#if HAS_LINUX

#include "platform/linux/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Room for a directory's path, which is shorter than PATH_MAX if it is watched, and a name. */
#define PATH_SIZE (PATH_MAX + NAME_MAX + 2)

typedef struct Directory {
  Subscriber subscriber;
  Subscription *subscription;
  Tree *tree;
  struct Directory *parent;
  HashEntry entry;
  List children;
  Link sibling, queued;
  List *queue; /* the tree's `pending` or `gaps`, or NULL */
  int error;   /* why it last became a gap */
  bool is_read;
  char name[]; /* the root's is its path */
} Directory;

static Directory *first_of(List queue) { return CONTAINER_OF(queue, Directory, queued); }

static Directory *first_child(const Directory *directory) {
  return CONTAINER_OF(directory->children, Directory, sibling);
}

static void set_queue(Directory *directory, List *queue) {
  Tree *tree = directory->tree;
  if (tree->listing && tree->pending == &directory->queued) {
    closedir(tree->listing);
    tree->listing = NULL;
  }
  if (directory->queue) list_remove(directory->queue, &directory->queued);
  directory->queue = queue;
  if (queue) list_append(queue, &directory->queued);
  if (queue) tree->on_work(tree);
}

/* Writes the path of a name in a directory, at the end of the buffer. It starts below `top`, and
 * so is absolute if that is NULL. */
static const char *path_of(const Directory *directory, const char *name, const Directory *top,
                           char buffer[PATH_SIZE]) {
  char *start = buffer + PATH_SIZE;
  for (char separator = '\0';; separator = '/') {
    size_t size = strlen(name) + 1;
    start = memcpy(start - size, name, size);
    start[size - 1] = separator;
    if (directory == top) return start;
    name = directory->name;
    directory = directory->parent;
  }
}

static void report(const Directory *directory, const char *name, Event event) {
  char buffer[PATH_SIZE];
  const Tree *tree = directory->tree;
  tree->notifier->on_change(tree->notifier, path_of(directory, name, tree->root, buffer), event);
}

/* Adding and forgetting */

static size_t hash_of(const Directory *parent, const char *name) {
  return hash_of_text(name, (uintptr_t)parent);
}

static Directory *find_child(const Directory *parent, const char *name) {
  size_t hash = hash_of(parent, name);
  for (HashEntry *entry = NULL; (entry = hash_find(&parent->tree->directories, hash, entry));) {
    Directory *child = CONTAINER_OF(entry, Directory, entry);
    if (child->parent == parent && strcmp(child->name, name) == 0) return child;
  }
  return NULL;
}

static void on_event(Subscriber *subscriber, const struct inotify_event *event);

/* Returns NULL if there is no memory. */
static Directory *add(Tree *tree, Directory *parent, const char *name) {
  size_t size = strlen(name) + 1;
  Directory *directory = malloc(sizeof *directory + size);
  if (!directory) return NULL;
  *directory = (Directory){.subscriber.on_event = on_event, .tree = tree, .parent = parent};
  memcpy(directory->name, name, size);
  if (!hash_insert(&tree->directories, &directory->entry, hash_of(parent, name))) {
    free(directory);
    return NULL;
  }
  if (parent) list_append(&parent->children, &directory->sibling);
  set_queue(directory, &tree->pending);
  return directory;
}

static void free_leaf(Directory *directory) {
  Tree *tree = directory->tree;
  set_queue(directory, NULL);
  monitor_unsubscribe(tree->monitor, directory->subscription);
  hash_remove(&tree->directories, &directory->entry);
  if (directory->parent) list_remove(&directory->parent->children, &directory->sibling);
  free(directory);
}

static void forget_children(Directory *top) {
  for (Directory *directory = top; top->children;) {
    while (directory->children) directory = first_child(directory);
    Directory *parent = directory->parent;
    free_leaf(directory);
    directory = parent;
  }
}

static void forget(Directory *directory) {
  forget_children(directory);
  free_leaf(directory);
}

static bool is_missing(int error) { return error == ENOENT || error == ENOTDIR || error == ELOOP; }

/* One that is missing gets a second try, as the whole tree may have been away for a moment. */
static void make_gap(Directory *directory, int error) {
  Tree *tree = directory->tree;
  bool is_new = error != directory->error;
  if (is_missing(error) && !is_new && directory->parent) {
    forget(directory);
    return;
  }
  directory->error = error;
  set_queue(directory, &tree->gaps);
  if (is_new && !is_missing(error) && error != EACCES)
    tree->notifier->on_error(tree->notifier, error);
}

/* A name that was moved away is looked at too, because an exchange of two names tells of the
 * arrival at one of them before the departure. */
static void follow_child(Directory *directory, const struct inotify_event *event) {
  Directory *child = find_child(directory, event->name);
  if (child && event->mask & IN_CREATE && child->is_read) return;
  if (child) forget(child);
  if (event->mask & IN_DELETE || add(directory->tree, directory, event->name)) return;
  directory->is_read = false;
  make_gap(directory, ENOMEM);
}

static void on_event(Subscriber *subscriber, const struct inotify_event *event) {
  Directory *directory = CONTAINER_OF(subscriber, Directory, subscriber);
  if (!event->len) return; /* its parent tells of that */
  report(directory, event->name, event_of(event->mask));
  if (event->mask & IN_ISDIR && event->mask & (CREATED | REMOVED)) follow_child(directory, event);
}

/* Reading. Those that return an int give 0 or an errno value. */

static int subscribe(Directory *directory, const char *path) {
  Tree *tree = directory->tree;
  uint32_t mask =
      CREATED | CHANGED | REMOVED | IN_ONLYDIR | (directory->parent ? IN_DONT_FOLLOW : 0);
  Subscription *before = directory->subscription;
  Subscription *now = monitor_subscribe(tree->monitor, path, mask, &directory->subscriber);
  if (!now) return errno;
  if (before && before->watch != now->watch) {
    forget_children(directory);
    directory->is_read = false;
    tree->owes_overflow = true;
  }
  monitor_unsubscribe(tree->monitor, before);
  directory->subscription = now;
  return 0;
}

static int begin_reading(Directory *directory) {
  char buffer[PATH_SIZE];
  const char *path = path_of(directory->parent, directory->name, NULL, buffer);
  int error = subscribe(directory, path);
  if (error || directory->is_read) return error;
  int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (directory->parent ? O_NOFOLLOW : 0));
  if (fd < 0) return errno;
  directory->tree->listing = fdopendir(fd);
  if (directory->tree->listing) return 0;
  descriptor_close(fd);
  return ENOMEM;
}

/* Where the file system gives no type, a wrong guess only costs a watch that fails. */
static bool may_be_directory(DIR *listing, const struct dirent *entry) {
  if (entry->d_type != DT_UNKNOWN) return entry->d_type == DT_DIR;
  struct stat status;
  return fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
         S_ISDIR(status.st_mode);
}

static int read_entry(Tree *tree, Directory *directory) {
  errno = 0;
  const struct dirent *entry = readdir(tree->listing);
  if (!entry) {
    directory->is_read = errno == 0;
    return errno;
  }
  const char *name = entry->d_name;
  if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) return 0;
  if (strlen(name) > NAME_MAX) return ENAMETOOLONG;
  if (!tree->notifier->is_starting && !tree->owes_overflow) report(directory, name, EVENT_CREATED);
  if (!may_be_directory(tree->listing, entry) || find_child(directory, name)) return 0;
  return add(tree, directory, name) ? 0 : ENOMEM;
}

void tree_scan(Tree *tree, Nanos until) {
  while (tree->pending) {
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a directory leaves its queue as it is freed */
    Directory *directory = first_of(tree->pending);
    int error = tree->listing ? read_entry(tree, directory) : begin_reading(directory);
    if (error) {
      make_gap(directory, error);
    } else if (directory->is_read) {
      directory->error = 0;
      set_queue(directory, NULL);
    }
    if (tree->pending && clock_now() >= until) return;
  }
  if (tree->owes_overflow) tree->notifier->on_change(tree->notifier, "", EVENT_OVERFLOW);
  tree->notifier->is_starting = tree->owes_overflow = false;
}

void tree_retry_gaps(Tree *tree) {
  while (tree->gaps) set_queue(first_of(tree->gaps), &tree->pending);
}

/* Parents come before their children. */
static Directory *next_directory(const Directory *directory) {
  if (directory->children) return first_child(directory);
  for (; directory->parent; directory = directory->parent) {
    Link *next = list_after(directory->parent->children, &directory->sibling);
    if (next) return CONTAINER_OF(next, Directory, sibling);
  }
  return NULL;
}

void tree_verify(Tree *tree) {
  for (Directory *directory = tree->root; directory; directory = next_directory(directory))
    set_queue(directory, &tree->pending);
}

void tree_clear(Tree *tree) {
  if (tree->root) forget(tree->root);
  tree->root = NULL;
  hash_free(&tree->directories);
}

int tree_restart(Tree *tree) {
  tree_clear(tree);
  tree->owes_overflow = !tree->notifier->is_starting;
  tree->root = add(tree, NULL, tree->notifier->path);
  return tree->root ? 0 : ENOMEM;
}

#endif
