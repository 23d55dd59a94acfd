-- A task goes through a tree in order, and gets the path and the type of each entry.

local meter = require "support.meter"

local DIRECTORIES, FILES, ROUNDS = 1000, 99, 5
local ENTRIES = DIRECTORIES * (FILES + 1)

local workload = { unit = "ns an entry" }

-- Hard links are much quicker to make than files, and the same to a walk.
local MAKE_TREE =
  [[cd "$(mktemp -d)" && pwd && mkdir 1 && (cd 1 && touch $(seq -f file-%%g.lua %d)) &&
  for n in $(seq 2 %d); do cp -al 1 $n; done]]

local function measure(walk)
  local maker <close> = assert(io.popen(MAKE_TREE:format(FILES, DIRECTORIES)))
  local root, files = assert(maker:read("a"):match "^(/.-)\n"), 0
  local function visit(_, kind)
    files = kind == "file" and files + 1 or files
  end
  local cost = meter.elapsed_ns(ENTRIES * ROUNDS, function()
    for _ = 1, ROUNDS do
      walk(root, visit)
    end
  end)
  os.execute(("rm -r '%s'"):format(root))
  assert(files == DIRECTORIES * FILES * ROUNDS, "wrong entries")
  return cost
end

function workload.evloop()
  local ev, fs = require "evloop", require "evloop.fs"
  return measure(function(root, visit)
    ev.run(function()
      for path, kind in fs.walk(root) do
        visit(path, kind)
      end
    end)
  end)
end

function workload.luv()
  local uv, tasks = require "luv", require "support.luv_tasks"
  local next_entry = uv.fs_scandir_next

  local function walk(directory, visit, resume)
    local listing = coroutine.yield(uv.fs_scandir(directory, resume))
    local prefix = directory .. "/"
    for name, kind in next_entry, listing do
      local path = prefix .. name
      visit(path, kind)
      if kind == "directory" then
        walk(path, visit, resume)
      end
    end
  end

  return measure(function(root, visit)
    tasks.run(function()
      local co = coroutine.running()
      walk(root, visit, function(err, listing)
        assert(not err, err)
        assert(coroutine.resume(co, listing))
      end)
    end)
  end)
end

return workload
