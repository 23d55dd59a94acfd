# The benchmarks, and the peers of their HTTP and WebSocket workloads.

# The last four are libraries of nginx and LuaJIT.
BENCH_PACKAGES += curl libcrypt1 libpcre2-8-0 zlib1g libgcc-s1

BENCH_PROGRAMS := $(if $(filter Linux,$(SYSTEM)), \
  $(addprefix $(BUILD)/bench/,server client cpu_time))

# These are only unpacked: installing them would start nginx, and replace the system's LuaJIT.
NGINX_LUA_PACKAGES := nginx libnginx-mod-http-lua libnginx-mod-http-ndk lua-resty-core \
  lua-resty-lrucache lua-nginx-websocket libluajit2-5.1-2 libluajit2-5.1-common libpcre3
NGINX_LUA := $(abspath $(DEPS))/nginx-lua
NGINX_LUA_SETUP := $(if $(wildcard /etc/debian_version),$(NGINX_LUA)/.done)

.PHONY: bench bench-operations

$(NGINX_LUA)/.done:
	@scripts/setup $(@D) debian_files $(NGINX_LUA_PACKAGES)

$(BENCH_PROGRAMS): %: %.o
	$(LINK) -o $@ $<

# The idle workloads need more descriptors than the usual soft limit allows.
bench: need-BENCH
	@$(MAKE) -s $(PARALLEL) all http $(BENCH_PROGRAMS) $(BENCH_MODULES) $(BUSTED_SETUP) \
	  $(NGINX_LUA_SETUP)
	@ulimit -Sn 8192; EVLOOP_NGINX_LUA='$(NGINX_LUA)' $(RUN) $(LUA) bench/run.lua $(BENCH)

bench-operations: need-BENCH
	@$(MAKE) -s $(PARALLEL) all spec-programs $(BENCH_MODULES) $(BUSTED_SETUP)
	@$(RUN) $(LUA) bench/operations.lua $(BENCH)
