# The third module, evloop.http_core, and its Lua files. It needs OpenSSL and zlib.

HTTP_SOURCES := $(call find,src/http,%.c)
HTTP_OBJECTS := $(HTTP_SOURCES:%.c=$(BUILD)/%.o)
HTTP_MODULE := $(BUILD)/evloop/http_core.so
HTTP_LUA_FILES := $(filter $(HTTP_LUA_PATTERNS),$(call find,lua,%.lua))
HTTP_ROCKSPEC := rockspec/evloop-http-scm-1.rockspec

HTTP_CFLAGS ?= $(shell pkg-config --cflags libcrypto zlib)
HTTP_LIBS ?= $(shell pkg-config --libs libcrypto zlib)

# Debian's nodejs conflicts with the packages of Node's own makers.
NODE_PACKAGES := $(if $(shell command -v node 2>/dev/null),,nodejs) node-ws

TEST_PACKAGES += zlib1g-dev $(NODE_PACKAGES) python3-websockets chromium
BENCH_PACKAGES += zlib1g-dev $(NODE_PACKAGES)
ROCK_PACKAGES += zlib1g-dev
LINT_PACKAGES += zlib1g-dev

.PHONY: http install-http manifest-http

http: tls $(HTTP_MODULE)

spec-programs: $(HTTP_MODULE)

$(BUILD)/src/http/%.o: src/http/%.c $(BUILD)/compile.stamp
	@mkdir -p $(@D)
	$(COMPILE) -fvisibility=hidden $(HTTP_CFLAGS) -c -o $@ $<

$(HTTP_MODULE): $(HTTP_OBJECTS) $(BUILD)/link.stamp
	@mkdir -p $(@D)
	$(LINK) $(SHARED) -o $@ $(HTTP_OBJECTS) $(HTTP_LIBS) $(SYSTEM_LIBS)

install-http: install-tls $(HTTP_MODULE)
	install -m 755 $(HTTP_MODULE) '$(DESTDIR)$(INSTALL_CMOD)/evloop'
	$(call install_lua,$(HTTP_LUA_FILES))

manifest-http:
	@printf '%s\n' $(HTTP_LUA_FILES)

lint-clang-tidy: C_OPTIONS += $(HTTP_CFLAGS)
