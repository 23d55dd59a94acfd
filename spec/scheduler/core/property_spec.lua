-- Random programs of spawn, await, resolve, cancel, race and timeout. EVLOOP_PROGRAMS sets how many
-- are run, and EVLOOP_SEED the number of the first, so that one that fails can be run alone.
local ev = require "evloop"
local generator = require "spec.support.generator"
local helpers = require "spec.support.helpers"

local FIRST = tonumber(os.getenv "EVLOOP_SEED") or 1
local PROGRAMS = tonumber(os.getenv "EVLOOP_PROGRAMS") or 150
local MAX_TASKS = 25

local Program = {}
Program.__index = Program

function Program.new(seed, timed)
  return setmetatable({
    draw = generator(seed),
    timed = timed,
    promises = {},
    plain = {},
    outcomes = {}, -- by promise: what it was first seen to settle as
    settlements = {}, -- by promise: how many calls claimed to settle it
    exposed = {}, -- the promises that were awaited, chained on or combined
    failures = {}, -- by error: the promise that it rejected first
    clean_ups = {},
    tasks = 0,
    trace = {},
    violations = {},
  }, Program)
end

function Program:random(n)
  return self.draw(n)
end

function Program:delay()
  return self.timed and (self:random(4) - 1) * 0.2 or 0
end

function Program:check(holds, rule)
  if not holds then
    table.insert(self.violations, rule)
  end
end

function Program:add(p)
  table.insert(self.promises, p)
  return p
end

function Program:pick()
  return self.promises[self:random(#self.promises)]
end

function Program:expose()
  local p = self:pick()
  self.exposed[p] = true
  return p
end

function Program:witness(p, ok, value)
  local seen = self.outcomes[p] or { ok = ok, value = value }
  self.outcomes[p] = seen
  self:check(seen.ok == ok and seen.value == value, "a promise settled in two ways")
  self:check(
    p:state() == (ok and "fulfilled" or "rejected"),
    "a promise's state belies its outcome"
  )
end

-- Returns a function that must be called exactly once.
function Program:clean_up()
  local index = #self.clean_ups + 1
  self.clean_ups[index] = 0
  return function()
    self.clean_ups[index] = self.clean_ups[index] + 1
  end
end

function Program:settle(settle)
  local p = self.plain[self:random(#self.plain)]
  if settle(p) then
    self.settlements[p] = (self.settlements[p] or 0) + 1
    self:check(self.settlements[p] == 1, "a promise was settled twice")
  end
end

local actions = {}

function actions.promise(program)
  table.insert(program.plain, program:add(ev.promise()))
end

function actions.sleep(program)
  program:add(ev.sleep(program:delay()))
end

function actions.resolve(program)
  program:settle(function(p)
    return p:resolve {}
  end)
end

function actions.reject(program)
  program:settle(function(p)
    local err = {}
    program.failures[err] = p:reject(err) and p or nil
    return program.failures[err]
  end)
end

function actions.cancel(program)
  program:pick():cancel()
end

function actions.race(program)
  program:add(ev.race { program:expose(), program:expose() })
end

function actions.all(program)
  program:add(ev.await_all { program:expose(), program:expose() })
end

function actions.timeout(program)
  program:add(ev.timeout(program:expose(), program:delay()))
end

function actions.finally(program)
  program:add(program:expose():finally(program:clean_up()))
end

function actions.yield()
  coroutine.yield()
end

function actions.await(program)
  local p = program:expose()
  local ok, value = pcall(ev.await, p)
  -- "cancelled" may be this task's own, and so says nothing about p.
  if ok or value.code ~= "cancelled" then
    program:witness(p, ok, value)
  end
  if not ok and value.code == "cancelled" and program:random(2) == 1 then
    error(value)
  end
end

function actions.spawn(program)
  if program.tasks == MAX_TASKS then
    return
  end
  program.tasks = program.tasks + 1
  local clean_up, slow, err = program:clean_up(), program:random(3) == 1, {}
  local guard = setmetatable({}, {
    __close = function()
      if slow then
        ev.shield(ev.await, ev.sleep(program:delay()))
      end
      clean_up()
    end,
  })
  local task = program:add(ev.spawn(function()
    local _ <close> = guard
    program:act(program:random(8))
    if program:random(4) == 1 then
      err.raised = true
      error(err)
    end
    return {}
  end))
  program.failures[err] = task
end

local MIX = {}
for name in
  ([[
  spawn spawn spawn await await await await promise sleep resolve reject cancel race all timeout
  finally yield
]]):gmatch "%S+"
do
  table.insert(MIX, name)
end

function Program:act(count)
  for _ = 1, count do
    local name = MIX[self:random(#MIX)]
    table.insert(self.trace, name)
    actions[name](self)
  end
end

-- Runs until nothing moves, then cancels what is stuck, until every promise has settled.
function Program:run()
  ev.spawn(function()
    actions.promise(self)
    for _ = 1, 6 do
      actions.spawn(self)
    end
  end)
  repeat
    ev.run()
    local stuck = ev.run(function()
      for _, p in ipairs(self.promises) do
        if p:cancel() then
          return true
        end
      end
    end)
  until not stuck
end

function Program:audit(reports)
  local reported = {}
  for _, report in ipairs(reports) do
    local err = report.err
    reported[err] = (reported[err] or 0) + 1
    self:check(self.failures[err] or err.code == "timeout", "reported: " .. tostring(err))
  end
  for _, p in ipairs(self.promises) do
    self:witness(p, pcall(ev.await, p))
  end
  for _, calls in ipairs(self.clean_ups) do
    self:check(calls == 1, "a clean-up ran " .. calls .. " times")
  end
  for err, p in pairs(self.failures) do
    if err.raised or self.settlements[p] then
      self:check(self.outcomes[p].value == err, "a failure did not reject its promise")
      self:check(
        self.exposed[p] or reported[err] == 1,
        "an unobserved failure was not reported once"
      )
    end
  end
  -- Whatever nobody looked at must have been reported, if it failed.
  for _, p in ipairs(self.promises) do
    local outcome = self.outcomes[p]
    if not outcome.ok and outcome.value.code ~= "cancelled" and not self.exposed[p] then
      self:check(reported[outcome.value], "a failure vanished")
    end
  end
end

local function execute(seed, timed)
  local reports <close> = helpers.collect_reports()
  local program = Program.new(seed, timed)
  program:run()
  program:audit(reports)
  return program
end

describe("a random program", function()
  helpers.each_mode(function()
    it("settles each promise once, cleans up once and loses no failure", function()
      for seed = FIRST, FIRST + PROGRAMS - 1 do
        assert.same({}, execute(seed, true).violations, "EVLOOP_SEED=" .. seed)
      end
    end)
  end)

  helpers.in_mode("cooperative", function()
    it("takes the same steps every time, when no clock is involved", function()
      for seed = FIRST, FIRST + PROGRAMS - 1 do
        local first, second = execute(seed, false), execute(seed, false)
        assert.same({}, first.violations, "EVLOOP_SEED=" .. seed)
        assert.same(first.trace, second.trace, "EVLOOP_SEED=" .. seed)
      end
    end)
  end)
end)
