-- busted's helper. A tag in the name of a spec or a `describe`, such as #threads, says what it
-- needs. Where the build or the machine lacks that, it does not run, and is shown as pending.
local busted = require "busted"

-- busted unloads modules after each file. Loading these late leaves each file a fresh evloop.
local function build()
  return require("evloop").build
end

local function helpers()
  return require "spec.support.helpers"
end

local function read(path, format)
  local file <close> = assert(io.open(path, "rb"))
  return file:read(format)
end

local function output_of(command)
  local pipe <close> = assert(io.popen(command .. " </dev/null 2>&1"))
  return pipe:read "a"
end

-- `make test` installs the library for Lua 5.4, so there its absence is a failure.
local function library(name)
  return function()
    return _VERSION == "Lua 5.4" or package.searchpath(name, package.path .. ";" .. package.cpath)
  end
end

local X86_64 = 62 -- in an ELF header

local checked = debug.getregistry()["spec.checked"]

if checked then
  busted.subscribe({ "test", "start" }, function()
    checked.renew_budget()
    return nil, true
  end)
end

local has = {
  cqueues = library "cqueues",
  luasocket = library "socket",
  luv = library "luv",
}

-- For the thread pool and workers.
function has.threads()
  return require("evloop.core").has_threads
end

function has.signals()
  return not helpers().windows
end

-- It takes both threads and signals.
function has.loop_thread()
  return build().threads
end

function has.no_loop_thread()
  return not has.loop_thread()
end

-- ThreadSanitizer ends a process that starts a thread after a fork of several.
function has.threads_after_fork()
  return os.getenv "EVLOOP_SANITIZE" ~= "thread"
end

--- In most system calls, ThreadSanitizer puts a signal's handler off until the call has returned,
--- and then gives it only a copy of the registers.
has.prompt_signals = has.threads_after_fork

-- For what is slow, and does not depend on the variant.
function has.default_build()
  return (os.getenv "EVLOOP_BUILD" or ""):find "/5%.4$"
end

function has.no_threads()
  return not has.threads()
end

function has.epoll()
  return build().poller == "epoll"
end

function has.windows()
  return helpers().windows
end

function has.unix()
  return not has.windows()
end

-- Linux's own facilities, which a portable build leaves out.
function has.linux()
  return has.unix() and not helpers().portable and output_of "uname" == "Linux\n"
end

-- The build that takes the ways of other Unix systems, on Linux.
function has.portable()
  return helpers().portable
end

-- The programs of spec/hosts, which are not built for other processors.
function has.hosts()
  return not os.getenv "EVLOOP_CROSS"
end

function has.narrow_words()
  return string.packsize "T" == 4
end

-- The loop thread can tell which call main code sleeps in, and go on with any: docs/platforms.md.
function has.resumed_sleeps()
  return has.linux() and read(os.getenv "EVLOOP_BUILD" .. "/evloop/core.so", 19):byte(19) == X86_64
end

function has.elf()
  return has.unix() and read(os.getenv "EVLOOP_BUILD" .. "/evloop/core.so", 4) == "\127ELF"
end

-- An interpreter that edits lines with readline.
function has.readline()
  return read(os.getenv "EVLOOP_LUA", "a"):find("rl_readline_name", 1, true)
end

-- Pseudo-terminals, through util-linux's `script` or `setsid`.
function has.terminal()
  return has.unix() and output_of "script -qec true /dev/null" == ""
end

-- A private mount namespace, through util-linux's `unshare`.
function has.mounts()
  return has.unix() and output_of "unshare -rm mount --bind /dev/null /dev/null" == ""
end

-- Access lists and extended attributes on temporary files.
function has.attributes()
  local probe = "(f=$(mktemp); setfacl -m u:1:r $f; setfattr -n user.a $f; rm $f)"
  return has.unix() and output_of(probe) == ""
end

-- No finalisers but the spec's own: see checked.lua.
function has.unchecked()
  return not checked
end

function has.many_descriptors()
  return has.unix() and (tonumber(output_of "ulimit -Hn") or math.huge) >= 16384
end

local function divert_unless_met(name, body, trace)
  for tag in name:gmatch "#(%a[%w_]*)" do
    if not assert(has[tag], "spec/support/needs.lua has no tag #" .. tag)() then
      busted.publish({ "register", "pending" }, name, body, trace)
      return nil, false
    end
  end
  return nil, true
end

for _, block in ipairs { "describe", "it" } do
  busted.subscribe({ "register", block }, divert_unless_met, { priority = 1 })
end
