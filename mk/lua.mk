# Finds the Lua to build against and run: LUA, LUA_CFLAGS and LUA_LIBS, each of which may be given.
# A Lua that the system lacks is set up under DEPS by the target in LUA_SETUP.

LUA_PACKAGE := $(firstword $(foreach name,lua$(LUA_VERSION) lua-$(LUA_VERSION) lua,\
  $(shell pkg-config --exists '$(name) >= $(LUA_VERSION)' '$(name) < $(LUA_VERSION).99' \
    2>/dev/null && echo $(name))))

ifndef LUA_DIR
  ifdef SANITIZE
    ifneq ($(LUA_VERSION),5.4)
      $(error SANITIZE with Lua $(LUA_VERSION) needs LUA_DIR: a Lua built with that sanitizer)
    endif
    LUA_DIR := $(abspath $(DEPS))/lua-5.4-$(SANITIZE)
    LUA_SETUP := $(LUA_DIR)/.done
  else ifeq ($(LUA_VERSION)$(LUA_PACKAGE)$(LUA_CFLAGS),5.5)
    LUA_DIR := $(abspath $(DEPS))/lua-5.5
    LUA_SETUP := $(LUA_DIR)/.done
  endif
endif

ifdef LUA_DIR
  LUA ?= $(abspath $(LUA_DIR))/bin/lua
  LUA_CFLAGS ?= -I$(LUA_DIR)/include
  LUA_LIBS ?= -L$(LUA_DIR)/lib -Wl,-rpath,$(abspath $(LUA_DIR))/lib -llua
else
  LUA ?= $(shell command -v lua$(LUA_VERSION) || command -v lua$(subst .,,$(LUA_VERSION)) || echo lua)
  ifdef LUA_PACKAGE
    LUA_CFLAGS ?= $(shell pkg-config --cflags $(LUA_PACKAGE))
    LUA_LIBS ?= $(shell pkg-config --libs $(LUA_PACKAGE))
  else
    LUA_CFLAGS ?= -I/usr/include/lua$(LUA_VERSION)
    LUA_LIBS ?= -llua$(LUA_VERSION)
  endif
endif

# Debian has no busted for Lua 5.5, so there its 5.4 packages are ported.
ifeq ($(LUA_VERSION)$(wildcard /etc/debian_version),5.5/etc/debian_version)
  BUSTED_DIR := $(abspath $(DEPS))/busted-5.5
  BUSTED_SETUP := $(BUSTED_DIR)/.done
  EXTRA_PATH := $(BUSTED_DIR)/?.lua;$(BUSTED_DIR)/?/init.lua;
  EXTRA_CPATH := $(BUSTED_DIR)/?.so;
endif

$(abspath $(DEPS))/lua-5.4-%/.done:
	@CC='$(CC)' scripts/setup $(@D) sanitized_lua $(SANITIZE_FLAGS)

$(abspath $(DEPS))/lua-5.5/.done:
	@scripts/setup $(@D) conda_packages lua=5.5

$(abspath $(DEPS))/busted-5.5/.done: | $(LUA_SETUP)
	@CC='$(CC)' scripts/setup $(@D) ported_busted $(LUA_CFLAGS)
