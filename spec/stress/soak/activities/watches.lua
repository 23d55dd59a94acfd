-- Recursive watches: one that lasts, and many that come and go.

local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local ledger = require "spec.stress.soak.ledger"
local fs = require "evloop.fs"

local await = ev.await

local ROOT = fixtures.path "watched"
await(fs.mkdir(ROOT))

local expected = {}

local lasting = fixtures.keep(fs.watch(ROOT, { recursive = true }))
ev.spawn(function()
  for change in ev.each(lasting, "receive") do
    assert(change.event ~= "overflow", "changes were dropped")
    local _ = expected[change.name] and expected[change.name]:resolve()
  end
end):catch(function(err)
  assert(err.code == "closed", err)
end)

local function await_change(name, change, ...)
  expected[name] = ev.promise()
  await(change(...))
  await(expected[name])
  expected[name] = nil
end

local trees = 0

local activities = {}

function activities.tree()
  trees = trees + 1
  local name = tostring(trees)
  local top = ROOT .. "/" .. name
  await(fs.mkdir(top))
  local own <close> = fs.watch(top, { recursive = true })
  await(fs.mkdir(top .. "/a"))
  await(fs.mkdir(top .. "/a/b"))
  await_change(name .. "/a/b/file", fs.write_file, top .. "/a/b/file", ledger.sent "watched file")
  await_change(name .. "/c/b/file", fs.rename, top .. "/a", top .. "/c")
  repeat
  until await(own:receive()).name == "c/b/file"
  ledger.received("watched file", await(fs.read_file(top .. "/c/b/file")))
  await(fs.remove(top, { recursive = true }))
end

return activities
