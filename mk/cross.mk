# Other systems and processors, compiled with zig. `make cross-NAME` builds for one of them.

CROSS_PACKAGES := $(TEST_PACKAGES) qemu-user libc6-arm64-cross libc6-i386

CROSS_SYSTEMS := macos-arm64 macos-x86-64 freebsd netbsd
CROSS_PROCESSORS := x86 arm64

# Each names the oldest release that docs/platforms.md promises and that zig has the symbols of.
TARGET_macos-arm64 := aarch64-macos.11.0
TARGET_macos-x86-64 := x86_64-macos.10.15
TARGET_freebsd := x86_64-freebsd.14.0
TARGET_netbsd := x86_64-netbsd.10.1
TARGET_x86 := x86-linux-gnu.2.34
TARGET_arm64 := aarch64-linux-gnu.2.34

ZIG_DIR := $(abspath $(DEPS))/zig
FOREIGN := $(abspath $(DEPS))/foreign-libraries
export ZIG_GLOBAL_CACHE_DIR := $(abspath $(DEPS))/zig-cache
export ZIG_LOCAL_CACHE_DIR := $(ZIG_GLOBAL_CACHE_DIR)

# Unless told otherwise, zig adds a sanitizer and debugging information, or drops assertions.
CROSS_CC = $(ZIG_DIR)/bin/zig cc -target $(TARGET_$*) -fno-sanitize=undefined -g0 -UNDEBUG
CROSS_VARIABLES = CC='$(CROSS_CC)' BUILD=$(BUILD)-$* WERROR=1 OPENSSL_CFLAGS= HTTP_CFLAGS=

.PHONY: test-cross cross-tools $(addprefix cross-,$(CROSS_SYSTEMS) $(CROSS_PROCESSORS))
.PHONY: $(CROSS_PROCESSORS:%=test-%)

test-cross: $(CROSS_SYSTEMS:%=cross-%) $(CROSS_PROCESSORS:%=test-%)

cross-tools: need-CROSS
	@scripts/setup $(ZIG_DIR) conda_packages zig=0.15
	@scripts/setup $(FOREIGN) foreign_libraries

# The three modules are linked with stubs for Lua, OpenSSL and zlib, and may leave nothing undefined.
# So the link fails if they need a symbol that neither those libraries nor the system has.
STUBS = $(BUILD)-$*/libstubs.so
NO_UNDEFINED := -Wl,-z,defs

$(CROSS_SYSTEMS:%=cross-%): cross-%: cross-tools
	@mkdir -p $(BUILD)-$*
	@$(CROSS_CC) -shared -o $(STUBS) $(FOREIGN)/stubs.c
	@$(MAKE) -s $(PARALLEL) http $(CROSS_VARIABLES) CFLAGS=-O0 LUA_CFLAGS=-I$(FOREIGN)/include \
	  SHARED='-shared $(NO_UNDEFINED)' SYSTEM_LIBS='-pthread $(STUBS)' OPENSSL_LIBS= HTTP_LIBS=

# Linux on other processors, each with a Lua of its own. `make test-NAME` runs its specs, or SPEC.

CROSS_LUA = $(abspath $(DEPS))/lua-$*
X86_LIBRARIES := $(abspath $(DEPS))/libraries-x86

# The specs start the interpreter again and again, so a script puts qemu in front of it.
LUA_x86 = $(CROSS_LUA)/bin/lua
LUA_arm64 = $(CURDIR)/scripts/lua-arm64
export EVLOOP_ARM64_LUA := $(abspath $(DEPS))/lua-arm64/bin/lua

GOALS_x86 = http OPENSSL_LIBS='$(X86_FLAGS) -lssl -lcrypto' HTTP_LIBS='$(X86_FLAGS) -lcrypto -lz' \
  CPPFLAGS='-isystem $(X86_LIBRARIES)/usr/include -isystem $(X86_LIBRARIES)/usr/include/i386-linux-gnu'
GOALS_arm64 = all

# The libraries are static, and zlib's code can go into a module only if it binds to itself.
X86_FLAGS := -L$(X86_LIBRARIES)/usr/lib/i386-linux-gnu -Wl,-Bsymbolic

# What depends on the size of a word, and what depends on memory order.
SPECS_x86 := $(patsubst %,spec/%_spec.lua,io/fs/large_file io/stream/read scheduler/core/timer \
  worker/copy background/loop_thread http/parser http/websocket/frames tls/stream)
SPECS_arm64 := $(patsubst %,spec/%_spec.lua,background/loop_thread worker/channel)

# These test the collector, and are slow under qemu.
FILTER_arm64 := --filter-out=hold.each.other

cross-x86: $(X86_LIBRARIES)/.done

$(X86_LIBRARIES)/.done:
	@scripts/setup $(@D) foreign_debian_files i386 libssl-dev zlib1g-dev

$(CROSS_PROCESSORS:%=cross-%): cross-%: cross-tools
	@CC='$(CROSS_CC)' scripts/setup $(CROSS_LUA) foreign_lua
	@$(MAKE) -s $(PARALLEL) $(GOALS_$*) $(SPEC_MODULES:$(BUILD)/%=$(BUILD)-$*/%) $(CROSS_VARIABLES) \
	  CFLAGS=-O1 LUA_DIR=$(CROSS_LUA)

$(CROSS_PROCESSORS:%=test-%): test-%: cross-%
	@EVLOOP_CROSS=1 $(MAKE) -s run-specs BUILD=$(BUILD)-$* LUA=$(LUA_$*) EXTRA_CPATH='$(CROSS_LUA)/lib/?.so;' \
	  SPEC='$(or $(SPEC),$(FILTER_$*) $(SPECS_$*))'
