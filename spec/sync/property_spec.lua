-- Random programs of groups, channels, locks, pools and streams, under races, time-outs and
-- cancellations.
-- EVLOOP_PROGRAMS and EVLOOP_SEED choose the programs, as in scheduler/core/property_spec.lua.
local ev = require "evloop"
local generator = require "spec.support.generator"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sync = require "evloop.sync"

local FIRST = tonumber(os.getenv "EVLOOP_SEED") or 1
local PROGRAMS = tonumber(os.getenv "EVLOOP_PROGRAMS") or 150
local STEPS, SENDERS, RECEIVERS, LOCKERS = 8, 3, 3, 4

local await = ev.await

local owner = ev.context()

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

-- A promise that soon fails, with an error that must be either received or reported.
function Program:mishap()
  local p, err = ev.promise(), { code = "planned" }
  ev.sleep(self:delay())
    :next(function()
      self.mishaps[err] = p:reject(err) or nil
    end)
    :shared()
  return p
end

-- Calls a function, and gives nil for a time-out or a planned failure.
local function try(...)
  local ok, value = pcall(...)
  if ok then
    return value
  elseif value.code ~= "timeout" and value.code ~= "planned" then
    error(value, 0)
  end
  value.received = true
end

local function attempt(p)
  return try(await, p)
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
  function(self, take)
    return try(ev.with_timeout, self:delay(), await, take())
  end,
  function(self, take)
    return try(ev.with_timeout, self:delay(), function()
      return try(ev.with_timeout, self:delay(), await, ev.race { take(), self:mishap() })
    end)
  end,
  -- These take something for a while, and then mostly give it back.
  function(self, take)
    local first = ev.first { ev.await_all { take(), ev.sleep(0.1) }, self:mishap() }
    return first_of(try(ev.with_timeout, self:delay(), function()
      return select(2, await(first))
    end))
  end,
  function(self, take)
    local settled = ev.await_all_settled { ev.race { take(), take() }, ev.sleep(0.1) }
    local record = first_of(try(ev.with_timeout, self:delay(), await, settled))
    return record and record.value
  end,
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
local WAYS_THAT_KEEP = 7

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

function Program:borrower()
  for _ = 1, STEPS do
    try(function()
      local lease <close> = WAYS[self:random(#WAYS)](self, function()
        return self.pool:acquire()
      end)
      if lease then
        local value = lease.value
        self:check(self.values[value] == "spare", "a value was lent twice, or after an error")
        self.values[value] = "in use"
        try(ev.with_timeout, self:delay(), self.pause, self)
        attempt(self:mishap())
        if self:random(4) == 1 then
          error { code = "planned" }
        end
        self.values[value] = "spare"
      end
    end)
  end
end

function Program:new_pool()
  return sync.pool {
    size = self.permits,
    idle = ({ 0.1, 1e4 })[self:random(2)],
    create = function()
      self.open = self.open + 1
      self:check(self.open <= self.permits, "the pool outgrew its size")
      self:pause()
      local value = {}
      self.values[value] = "spare"
      return value
    end,
    close = function(value)
      self:check(self.values[value] ~= "closed", "a value was closed twice")
      self.values[value] = "closed"
      self:pause()
      self.open = self.open - 1
    end,
  }
end

function Program:writer()
  for number = 1, 3 * STEPS do
    local line = number .. ("x"):rep(self:random(20)) .. "\n"
    local cut = self:random(#line)
    for _, part in ipairs { line:sub(1, cut), line:sub(cut + 1) } do
      self.written = self.written .. part
      self.far:write(part)
      self:pause()
    end
  end
end

function Program:reader()
  for _ = 1, 2 * STEPS do
    local size = self:random(12)
    local piece = WAYS[self:random(#WAYS)](self, function()
      return self.near:read(size)
    end)
    self.read = self.read .. (piece or "")
  end
end

function Program:child(g, method, ...)
  local name = {}
  owner:set(name)
  local child = g:spawn(function(...)
    local _ <close> = helpers.on_close(function()
      self:check(owner:get() == name, "a task saw another's context")
    end)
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
    self:child(g, self.borrower)
  end
  self:child(g, self.writer)
  self:child(g, self.reader)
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
  await(self.far:close())
  self:check(self.read .. await(self.near:read_all()) == self.written, "bytes were lost or moved")
  await(self.near:close())
  local leases = {}
  for count = 1, self.permits do
    leases[count] = ev.with_timeout(1e4, await, self.pool:acquire())
  end
  self.pool:close()
  for _, lease in ipairs(leases) do
    lease:release()
  end
end

function Program:audit_when_idle(reports)
  self:check(self.open == 0, "a pool's value was never closed")
  for _, report in ipairs(reports) do
    local err = report.err
    self:check(self.mishaps[err] or err.code == "timeout", "reported: " .. tostring(err))
    self:check(not err.received and not err.reported, "a failure came twice")
    err.reported = true
  end
  for err in pairs(self.mishaps) do
    self:check(err.received or err.reported, "a failure vanished")
  end
end

local function execute(seed)
  local self = setmetatable({ draw = generator(seed), holders = 0, running = 0 }, Program)
  self.violations, self.children, self.sends, self.received, self.latest = {}, {}, {}, {}, {}
  self.permits = self:random(2)
  self.lock = sync.semaphore(self.permits)
  self.mishaps, self.values, self.open, self.written, self.read = {}, {}, 0, "", ""
  self.pool = self:new_pool()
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
  local reports <close> = helpers.collect_reports()
  ev.run(function()
    local listener <close> = net.listen()
    self.near, self.far = await(net.connect(listener:address())), await(listener:accept())
    attempt(ev.group(function(g)
      self:body(g)
    end))
    self:audit()
  end)
  self:audit_when_idle(reports)
  return self.violations
end

describe("a random program of groups, channels, locks, pools and streams", function()
  local clocks = { real = pcall }
  function clocks.virtual(...)
    return pcall(require("evloop.debug").virtual_time, ...)
  end

  helpers.each_mode(function()
    for _, clock in ipairs { "real", "virtual" } do
      it("delivers once and in order, and loses nothing, in " .. clock .. " time", function()
        for seed = FIRST, FIRST + PROGRAMS - 1 do
          assert.same({ true, {} }, { clocks[clock](execute, seed) }, "EVLOOP_SEED=" .. seed)
        end
      end)
    end

    it("leaves memory as it found it", function()
      local function heap_after_programs()
        for seed = FIRST, FIRST + 39 do
          execute(seed)
          collectgarbage()
        end
        collectgarbage()
        return collectgarbage "count"
      end
      local before = heap_after_programs()
      local growth = heap_after_programs() - before
      assert.is_true(growth < 20, growth .. " KB")
    end)
  end)
end)
