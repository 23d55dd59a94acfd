-- What the lists in operations/ share. An entry is { name, count, operation }, and the operation
-- does `count` units of work. With `main_only`, it cannot be called in a task; with `needs_thread`,
-- it starts the loop thread for good.

local ev = require "evloop"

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

return operating
