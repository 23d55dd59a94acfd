# The second module, evloop.tls_core. Nothing else needs OpenSSL.

TLS_SOURCES := $(call find,src/tls,%.c)
TLS_OBJECTS := $(TLS_SOURCES:%.c=$(BUILD)/%.o)
TLS_MODULE := $(BUILD)/evloop/tls_core.so

OPENSSL_CFLAGS ?= $(shell pkg-config --cflags openssl)
OPENSSL_LIBS ?= $(shell pkg-config --libs openssl)

TEST_PACKAGES += libssl-dev openssl
BENCH_PACKAGES += libssl-dev openssl lua-luaossl
ROCK_PACKAGES += libssl-dev openssl
LINT_PACKAGES += libssl-dev

.PHONY: tls install-tls manifest-tls

tls: all $(TLS_MODULE)

spec-programs: $(TLS_MODULE) $(BUILD)/mismatch/tls_core.so

$(BUILD)/src/tls/%.o: src/tls/%.c $(BUILD)/compile.stamp
	@mkdir -p $(@D)
	$(COMPILE) $(OPENSSL_CFLAGS) -c -o $@ $<

$(TLS_MODULE): $(TLS_OBJECTS) $(BUILD)/link.stamp
	@mkdir -p $(@D)
	$(LINK) $(SHARED) -o $@ $(TLS_OBJECTS) $(OPENSSL_LIBS) $(SYSTEM_LIBS)

# The same module, for a version of the core that does not exist.
$(BUILD)/mismatch/tls_core.so: $(TLS_MODULE)
	@mkdir -p $(@D)
	sed 's/evloop_stream_api(L)/evloop_find_table(L, EVLOOP_STREAM_API_KEY, 999, "stream API")/' \
	  src/tls/module.c > $(@D)/tls_core.c
	$(COMPILE) $(OPENSSL_CFLAGS) $(LDFLAGS) $(SHARED) -o $@ $(@D)/tls_core.c \
	  $(filter-out %/module.o,$(TLS_OBJECTS)) $(OPENSSL_LIBS) $(SYSTEM_LIBS)

install-tls: $(TLS_MODULE)
	install -d '$(DESTDIR)$(INSTALL_CMOD)/evloop'
	install -m 755 $(TLS_MODULE) '$(DESTDIR)$(INSTALL_CMOD)/evloop'

manifest-tls:
	@printf '%s\n' $(TLS_SOURCES)

lint-clang-tidy: C_OPTIONS += $(OPENSSL_CFLAGS)
