-- What the specs of files, processes and signals ask of the loop and of Linux's /proc.
local ev = require "evloop"

local system = {}

--- Lets the loop run until `condition()` holds. Raises after 60 s.
function system.eventually(condition)
  local give_up_at = ev.now() + 60000
  while not condition() do
    assert(ev.now() < give_up_at, "the condition never came true")
    ev.await(ev.sleep(2))
  end
end

--- A process's state, such as "S", or "Z" for a zombie; nil if there is no such process.
function system.state_of(pid)
  local file <close> = io.open(("/proc/%d/stat"):format(pid))
  return file and (file:read "a" or ""):match ".*%) (%a)"
end

--- For a process that is not ours to reap.
function system.has_ended(pid)
  return (system.state_of(pid) or "Z") == "Z"
end

--- What `debug.print_handles` prints.
function system.printed_handles()
  local file <close> = assert(io.tmpfile())
  require("evloop.debug").print_handles(file)
  file:seek "set"
  return file:read "a"
end

--- Calls `fn` while finalisers keep calling `meddler`.
function system.with_meddling_finalisers(meddler, fn)
  local _ <close> = require "spec.support.meddle"(meddler)
  fn()
end

return system
