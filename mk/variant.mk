# Turns POLLER, THREADS, CHECKED, SANITIZE and LUA_VERSION into flags and a build folder.

LUA_VERSION ?= 5.4
THREADS ?= 1

# $(call one_of,NAME,values) stops make if NAME is set to anything else.
one_of = $(if $(filter-out $2,$($1)),$(error $1 must be one of: $2))
$(call one_of,POLLER,epoll poll select)
$(call one_of,THREADS,0 1)
$(call one_of,CHECKED,0 1)
$(call one_of,SANITIZE,address thread)
$(call one_of,LUA_VERSION,5.4 5.5)

DEFINE_epoll := -DEVLOOP_POLLER_EPOLL
DEFINE_poll := -DEVLOOP_POLLER_POLL
DEFINE_select := -DEVLOOP_POLLER_SELECT
NO_THREADS := $(filter 0,$(THREADS))
VARIANT_DEFINES := $(DEFINE_$(POLLER)) $(if $(NO_THREADS),-DEVLOOP_NO_THREADS)

# A checked build collects, and runs a meddling finaliser, wherever the module allocates. That is
# too slow for more than the core's specs.
ifeq ($(CHECKED),1)
  VARIANT_DEFINES += -DEVLOOP_CHECKED
  CHECKED_SUFFIX := -checked
  SPEC ?= spec/scheduler spec/sync
  MODULE_FLAGS := -include spec/support/checked.h
  VARIANT_ENVIRONMENT := LUA_INIT='@$(CURDIR)/spec/support/checked.lua'
  # A process for each file keeps the heap small that is collected again and again.
  SPEC_RUNNER = sh -c 'find $(SPEC) -name "*_spec.lua" | sort | xargs -n 1 -P $(JOBS) "$$@"' sh
endif

SANITIZE_address := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
SANITIZE_thread := -fsanitize=thread
SANITIZE_FLAGS := $(if $(SANITIZE),$(SANITIZE_$(SANITIZE)) -O1 -g -fno-omit-frame-pointer)

BUILD ?= build/$(LUA_VERSION)$(POLLER:%=-%)$(NO_THREADS:0=-nothreads)$(CHECKED_SUFFIX)$(SANITIZE:%=-%)
