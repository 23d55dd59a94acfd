-- Random programs of groups, channels and locks, under races, time-outs and cancellations.
-- EVLOOP_PROGRAMS and EVLOOP_SEED choose the programs, as in scheduler/core/property_spec.lua.
local ev = require "evloop"
local generator = require "spec.support.generator"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local FIRST = tonumber(os.getenv "EVLOOP_SEED") or 1
local PROGRAMS = tonumber(os.getenv "EVLOOP_PROGRAMS") or 150
local STEPS, SENDERS, RECEIVERS, LOCKERS = 8, 3, 3, 4

local await = ev.await

local Program = {}
Program.__index = Program

function Program:random(n)
  return self.draw(n)
end

function Program:check(holds, rule)
  if not holds then
    table.insert(self.violations, rule)
  end
end

function Program:delay()
  return (self:random(3) - 1) * 0.1
end

function Program:pause()
  if self:random(2) == 1 then
    await(ev.sleep(self:delay()))
  end
end

function Program:failing()
  return ev.timeout(ev.promise(), self:delay())
end

local function first_of(list)
  return list and list[1]
end

-- Awaits a promise, and gives nil for a time-out or a planned failure.
local function attempt(p)
  local ok, value = pcall(await, p)
  if ok then
    return value
  elseif value.code ~= "timeout" and value.code ~= "planned" then
    error(value, 0)
  end
end

-- Ways to wait for a receive or an acquire. Each gives what it took, or nil.
local WAYS = {
  function(_, take)
    return await(take())
  end,
  function(self, take)
    return attempt(ev.timeout(take(), self:delay()))
  end,
  function(self, take)
    return await(ev.race { take(), ev.sleep(self:delay()) })
  end,
  function(self, take)
    return attempt(ev.timeout(ev.race { take(), take() }, self:delay()))
  end,
  function(self, take)
    return attempt(ev.await_any { self:failing(), take() })
  end,
  -- These take something for a while, and then mostly give it back.
  function(self, take)
    return first_of(attempt(ev.await_all { take(), self:failing() }))
  end,
  function(self, take)
    local all = ev.await_all { take(), ev.sleep(0.1) }
    return first_of(attempt(ev.timeout(all, self:delay())))
  end,
  function(self, take)
    local race = ev.race { take(), ev.sleep(self:delay()) }
    return first_of(attempt(ev.await_all { race, self:failing() }))
  end,
  function(self, take)
    local inner = ev.await_all { ev.timeout(ev.await_any { take(), take() }, 1e4) }
    local all = ev.await_all { inner, ev.sleep(0.1) }
    return first_of(first_of(attempt(ev.timeout(all, self:delay()))))
  end,
}
local WAYS_THAT_KEEP = 5

function Program:sender(name)
  for number = 1, STEPS do
    local message = { sender = name, number = number }
    local send = self.channel:send(message)
    self.sends[message] = send
    local way = self:random(4)
    if way == 1 then
      await(send)
    elseif way == 2 then
      attempt(ev.timeout(send, self:delay()))
    elseif way == 3 then
      await(ev.race { send, ev.sleep(self:delay()) })
    end
    self:pause()
  end
end

-- `latest` has, by sender, the last number that this receiver got.
function Program:note(message, latest)
  if message then
    self:check(not self.received[message], "a message was received twice")
    self:check(message.number > (latest[message.sender] or 0), "messages were out of order")
    self.received[message] = true
    latest[message.sender] = message.number
    self.latest[message.sender] = math.max(self.latest[message.sender] or 0, message.number)
  end
end

-- What one receiver gives back, another may have overtaken: only a lone one does that.
function Program:receiver(ways)
  local latest = {}
  for _ = 1, STEPS do
    local message = WAYS[self:random(ways)](self, function()
      return self.channel:receive()
    end)
    self:note(message, latest)
    self:pause()
  end
end

function Program:locker()
  for _ = 1, STEPS do
    local permit <close> = WAYS[self:random(#WAYS)](self, function()
      return self.lock:acquire()
    end)
    if permit then
      self.holders = self.holders + 1
      self:check(self.holders <= self.permits, "too many held the lock")
      local _ <close> = self.leave
      self:pause()
    end
  end
end

function Program:child(g, method, ...)
  local child = g:spawn(function(...)
    self.running = self.running + 1
    local _ <close> = self.clean_up
    method(self, ...)
  end, ...)
  table.insert(self.children, child)
end

function Program:body(g)
  local receivers = self:random(RECEIVERS)
  for name = 1, SENDERS do
    self:child(g, self.sender, name)
  end
  for _ = 1, receivers do
    self:child(g, self.receiver, receivers == 1 and #WAYS or WAYS_THAT_KEEP)
  end
  for _ = 1, LOCKERS do
    self:child(g, self.locker)
  end
  for _ = 1, self:random(3 * STEPS) do
    await(ev.sleep(self:delay()))
    if self:random(5) == 1 then
      self.children[self:random(#self.children)]:cancel()
    end
  end
  if self:random(2) == 1 then
    error { code = "planned" }
  end
  g:cancel()
end

function Program:audit()
  self:check(self.running == 0, "the group settled before a child's clean-up")
  self.channel:close()
  repeat
    local message = await(self.channel:receive())
    self:note(message, self.latest)
  until not message
  for message, send in pairs(self.sends) do
    local sent = pcall(await, send)
    self:check(sent == (self.received[message] or false), "a send belied its message's fate")
  end
  for count = 1, self.permits + 1 do
    local acquire = self.lock:acquire()
    self:check(acquire:state() == "pending" == (count > self.permits), "permits were lost or made")
    acquire:cancel()
  end
end

local function execute(seed)
  local self = setmetatable({ draw = generator(seed), holders = 0, running = 0 }, Program)
  self.violations, self.children, self.sends, self.received, self.latest = {}, {}, {}, {}, {}
  self.permits = self:random(2)
  self.lock = sync.semaphore(self.permits)
  self.channel = sync.channel(({ 0, 1, 3 })[self:random(4)])
  self.leave = setmetatable({}, {
    __close = function()
      self.holders = self.holders - 1
    end,
  })
  self.clean_up = setmetatable({}, {
    __close = function()
      ev.shield(self.pause, self)
      self.running = self.running - 1
    end,
  })
  ev.run(function()
    attempt(ev.group(function(g)
      self:body(g)
    end))
    self:audit()
  end)
  return self.violations
end

describe("a random program of groups, channels and locks", function()
  local clocks = { real = pcall }
  function clocks.virtual(...)
    return pcall(require("evloop.debug").virtual_time, ...)
  end

  helpers.each_mode(function()
    for _, clock in ipairs { "real", "virtual" } do
      it("delivers once and in order, and keeps its permits, in " .. clock .. " time", function()
        for seed = FIRST, FIRST + PROGRAMS - 1 do
          assert.same({ true, {} }, { clocks[clock](execute, seed) }, "EVLOOP_SEED=" .. seed)
        end
      end)
    end
  end)
end)
