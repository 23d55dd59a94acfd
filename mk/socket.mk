# What the specs of evloop.socket run: LuaSocket, LuaSec, lua-redis and nginx.

# The last three are nginx's libraries, beside OpenSSL.
TEST_PACKAGES += lua-socket lua-sec lua-redis libcrypt1 libpcre2-8-0 zlib1g

# Installing Debian's nginx would start it on port 80, so its package is only unpacked.
ifndef NGINX
  ifneq ($(wildcard /etc/debian_version),)
    NGINX := $(abspath $(DEPS))/nginx/usr/sbin/nginx
    spec-programs: $(abspath $(DEPS))/nginx/.done
  else
    NGINX := nginx
  endif
endif
export EVLOOP_NGINX := $(NGINX)

$(abspath $(DEPS))/nginx/.done:
	@scripts/setup $(@D) debian_files nginx
