-- A task sleeps while main code is in `io.read`, until a child process writes a line.

return require "support.overlapping"(function(ms)
  local child <close> = assert(io.popen(("sleep %g; echo late"):format(ms / 1000)))
  io.input(child)
  assert(io.read() == "late", "wrong line")
end)
