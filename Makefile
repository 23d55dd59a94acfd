# make             build the module; installs nothing
# make demo        run examples/demo.lua
# make test        run the specs, or those in SPEC=spec/sync; BUSTED_FLAGS go to busted
# make test-windows, test-musl, test-portable, test-cross: see docs/platforms.md
# make test-newest-5.4, test-5.4.5, test-refused: other releases of Lua, as that page says too
# make bench       run the benchmarks, or those named in BENCH
# make static      build libevloop.a
# make tls         build the TLS module, which needs OpenSSL 3; install-tls installs it
# make http        build the HTTP module, which needs zlib too; install-http installs it
# make hosts       build the programs in examples/hosts/
# make bench-operations   time each public operation, in tasks and main code, in both modes
# make soak        run every feature at once for SOAK_SECONDS, and look for leaks
# make fuzz        run libFuzzer on the stream reader and the copier, for FUZZ_SECONDS each
# make install     install the module, evloop.h and libevloop.a under DESTDIR and PREFIX
# make rock        pack the source rocks of the last commit, in build/rock/
# make rockspec    rewrite the rockspecs' file lists from the tree
# make format      format the C and Lua code
# make lint        check format, static analysis and annotations
# make packages    install the Debian packages of all these goals at once
# make clean       remove this variant's build; distclean removes all of build/
#
# Variants, each built in a folder of its own (or in BUILD=dir):
#   POLLER=epoll|poll|select   THREADS=0   SANITIZE=address|thread   LUA_VERSION=5.5   CHECKED=1
#
# WERROR=1 makes warnings errors. JOBS limits how many compilers these goals run at once.
# LUA_DIR=prefix names a Lua with bin/, include/ and lib/ in place of the system's.

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:
MAKEFLAGS += --no-print-directory

PREFIX ?= /usr/local
DEPS ?= build/deps
CFLAGS ?= -O2 -g -fno-plt
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

# For a second make, unless it shares the jobs of the first.
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

include mk/variant.mk
include mk/lua.mk

# Debian packages that each goal needs. redis-tools holds the Redis server, without its service.
BUILD_PACKAGES := gcc libc6-dev pkgconf lua5.4 liblua5.4-dev
TEST_PACKAGES := $(BUILD_PACKAGES) lua-busted lua-dkjson lua-luassert lua-penlight curl procps \
  acl attr redis-tools wrk
BENCH_PACKAGES := $(BUILD_PACKAGES) lua-luv lua-cqueues lua-cjson lua-dkjson lua-busted wrk
ROCK_PACKAGES := $(BUILD_PACKAGES) luarocks git zip unzip
LINT_PACKAGES := $(BUILD_PACKAGES) clang-format clang-tidy lua-check
SETUP_PACKAGES := dpkg-dev $(if $(shell command -v npm 2>/dev/null),,npm)

# $(call find,folders,pattern): the matching files at any depth.
find = $(sort $(foreach f,$(wildcard $(1:=/*)),$(filter $2,$f) $(call find,$f,$2)))

HTTP_LUA_PATTERNS := lua/evloop/http% lua/evloop/websocket%
SOURCES := $(filter-out src/tls/% src/http/%,$(call find,src,%.c))
LUA_FILES := $(filter-out $(HTTP_LUA_PATTERNS),$(call find,lua,%.lua))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
MODULE := $(BUILD)/evloop/core.so
HOSTS := $(patsubst spec/%.c,$(BUILD)/%,$(wildcard spec/hosts/*.c))
SPEC_MODULES := $(patsubst spec/support/%.c,$(BUILD)/%.so,$(wildcard spec/support/*.c))
ROCKSPEC := rockspec/evloop-scm-1.rockspec

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes $(if $(WERROR),-Werror)
C_OPTIONS = -std=c11 -Isrc $(LUA_CFLAGS) $(VARIANT_DEFINES) $(WARNINGS) $(CPPFLAGS)
COMPILE = $(CC) $(C_OPTIONS) -fPIC -MMD -MP $(CFLAGS) $(SANITIZE_FLAGS)
LINK = $(CC) $(CFLAGS) $(SANITIZE_FLAGS) $(LDFLAGS)

SYSTEM := $(shell uname -s)
SHARED := $(if $(filter Darwin,$(SYSTEM)),-bundle -undefined dynamic_lookup,-shared)
SYSTEM_LIBS := -pthread $(if $(filter Linux,$(SYSTEM)),-ldl) $(LDLIBS)

# The environment of every Lua program that runs against this build.
RUN = LUA_PATH='$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$(EXTRA_PATH);' \
  LUA_CPATH='$(abspath $(BUILD))/?.so;$(EXTRA_CPATH);' \
  EVLOOP_LUA='$(LUA)' EVLOOP_BUILD='$(abspath $(BUILD))' EVLOOP_SANITIZE='$(SANITIZE)' \
  $(VARIANT_ENVIRONMENT) $(if $(SANITIZE),scripts/run-sanitized)
unexport LUA_PATH_5_4 LUA_CPATH_5_4 LUA_PATH_5_5 LUA_CPATH_5_5

.PHONY: all spec-programs demo test run-specs install rock rockspec manifest packages
.PHONY: clean distclean FORCE

all: $(MODULE)

spec-programs: $(HOSTS) $(SPEC_MODULES)

$(MODULE): $(OBJECTS) $(BUILD)/link.stamp
	@mkdir -p $(@D)
	$(LINK) $(SHARED) -o $@ $(OBJECTS) $(SYSTEM_LIBS)

$(BUILD)/%.o: %.c $(BUILD)/compile.stamp
	@mkdir -p $(@D)
	$(COMPILE) $(if $(filter $@,$(OBJECTS)),$(MODULE_FLAGS)) -c -o $@ $<

$(HOSTS): $(BUILD)/hosts/%: $(BUILD)/spec/hosts/%.o
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LUA_LIBS) -lm $(SYSTEM_LIBS)

$(BUILD)/hosts/pool_release: $(OBJECTS)

$(SPEC_MODULES): $(BUILD)/%.so: $(BUILD)/spec/support/%.o
	$(LINK) $(SHARED) -o $@ $< $(SYSTEM_LIBS)

# A stamp changes only with its text, so that new flags or a removed source cause a rebuild.
$(BUILD)/compile.stamp: STAMP = $(COMPILE)
$(BUILD)/link.stamp: STAMP = $(LINK) $(OBJECTS) $(SYSTEM_LIBS)
$(BUILD)/compile.stamp $(BUILD)/link.stamp: FORCE | $(LUA_SETUP)
	@mkdir -p $(@D)
	@echo '$(STAMP)' | cmp -s - $@ || echo '$(STAMP)' > $@

-include $(call find,$(BUILD),%.d)

need-%: FORCE
	@scripts/need-packages $($*_PACKAGES)

# These goals build in a second make, which finds the packages that the first has installed.
demo: need-BUILD
	@$(MAKE) -s $(PARALLEL) all
	@$(RUN) $(LUA) examples/demo.lua

test: need-TEST
	@$(MAKE) -s $(PARALLEL) all spec-programs $(BUSTED_SETUP)
	@$(MAKE) -s run-specs

run-specs:
	@unset http_proxy https_proxy no_proxy HTTPS_PROXY NO_PROXY; \
	$(RUN) $(SPEC_RUNNER) $(LUA) scripts/busted.lua $(BUSTED_FLAGS) $(if $(SPEC_RUNNER),,$(SPEC))

INSTALL_CMOD ?= $(PREFIX)/lib/lua/$(LUA_VERSION)
INSTALL_LMOD ?= $(PREFIX)/share/lua/$(LUA_VERSION)

install_lua = for file in $(1:lua/%=%); do \
  install -d '$(DESTDIR)$(INSTALL_LMOD)'/$$(dirname $$file) && \
  install -m 644 lua/$$file '$(DESTDIR)$(INSTALL_LMOD)'/$$file || exit; \
done

install: all
	install -d '$(DESTDIR)$(INSTALL_CMOD)/evloop'
	install -m 755 $(MODULE) '$(DESTDIR)$(INSTALL_CMOD)/evloop'
	$(call install_lua,$(LUA_FILES))
	cd '$(DESTDIR)$(INSTALL_LMOD)/evloop' && for name in http websocket; do \
	  install -d $$name && \
	  install -m 644 '$(CURDIR)/rockspec/without_http.lua' $$name/init.lua || exit; \
	done

rock: $(patsubst rockspec/%,build/rock/%,$(wildcard rockspec/*.rockspec)) need-ROCK
	cd $(<D) && for file in *.rockspec; do luarocks --lua-version=5.4 pack $$file || exit; done

# A copy of a rockspec whose source is this checkout's git URL.
build/rock/%.rockspec: rockspec/%.rockspec FORCE
	@mkdir -p $(@D)
	sed 's|"git+file://[^"]*"|"git+file://$(CURDIR)"|' $< > $@

rockspec:
	@$(LUA) scripts/update_rockspec.lua $(ROCKSPEC) $(SOURCES) $(LUA_FILES)
	@$(LUA) scripts/update_rockspec.lua $(HTTP_ROCKSPEC) $(HTTP_LUA_FILES)

# What goes into the rock, for the spec that compares it with the rockspec.
manifest:
	@printf '%s\n' $(SOURCES) $(LUA_FILES)

packages:
	@scripts/need-packages $(sort $(TEST_PACKAGES) $(BENCH_PACKAGES) $(ROCK_PACKAGES) \
	  $(LINT_PACKAGES) $(SETUP_PACKAGES) $(WINDOWS_PACKAGES) $(MUSL_PACKAGES) $(FUZZ_PACKAGES) \
	  $(CROSS_PACKAGES))

clean:
	rm -rf $(BUILD)

distclean:
	rm -rf build

include mk/embed.mk
include mk/tls.mk
include mk/http.mk
include mk/socket.mk
include mk/bench.mk
include mk/stress.mk
include mk/lint.mk
include mk/platforms.mk
include mk/cross.mk
include mk/versions.mk
