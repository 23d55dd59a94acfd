-- What the lists in operations/ share. An entry is { name, count, operation }, and the operation
-- does `count` units of work. With `main_only`, it cannot be called in a task; with `needs_thread`,
-- it starts the loop thread for good.

local ev = require "evloop"
local net = require "evloop.net"

local operating = {}

function operating.same(...)
  return ...
end

function operating.wait_once(value)
  ev.await(ev.sleep(0))
  return value
end

function operating.list(count, make)
  local items = {}
  for index = 1, count do
    items[index] = make(index)
  end
  return items
end

---An operation that repeats one step.
function operating.repeated(step)
  return function(count)
    for index = 1, count do
      step(index)
    end
  end
end

---An operation on both ends of a new TCP connection.
function operating.connected(use)
  return function(count)
    local listener <close> = net.listen()
    local near <close> = ev.await(net.connect(listener:address()))
    local far <close> = ev.await(listener:accept())
    use(count, near, far)
  end
end

---Starts tasks that each wait for `ask(source)`. They are cancelled in a scattered order.
function operating.crowd(count, ask, source)
  local tasks = operating.list(count, function()
    return ev.spawn(ev.await, ask(source))
  end)
  for index = 1, count do
    tasks[index * 7919 % count + 1]:cancel()
  end
  ev.await(ev.await_all_settled(tasks))
end

return operating
