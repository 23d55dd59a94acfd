-- Random graphs of values go to a worker and back, and must keep their shape exactly.
local ev = require "evloop"
local worker = require "evloop.worker"
local random = math.random

local SEEDS = 300

-- stylua: ignore
local EDGES = {
  true, false, 0, 255, 256, -1, math.maxinteger, math.mininteger,
  0.0, -0.0, 1.0, 2.0 ^ 53, 5e-324, math.huge, -math.huge, 0 / 0,
  "", "\0", ("x"):rep(255), ("x"):rep(256), ("\0\255"):rep(700),
}

local function scalar()
  local kind = random(5)
  if kind == 1 then
    return random(0) >> random(0, 63)
  elseif kind == 2 then
    return (string.unpack("d", string.pack("i8", random(0) & ~(1 << 52))))
  elseif kind == 3 then
    return string.pack("i8i8", random(0), random(0)):sub(random(16))
  end
  return EDGES[random(#EDGES)]
end

-- Two closures that share one upvalue, and have one each of their own.
local function closures(shared, left, right)
  return function()
    return shared, left
  end, function()
    return right, shared, math.pi
  end
end

local function fill_table(t, value, tables)
  for index = 1, random(0, 12) do
    t[index] = value()
  end
  for _ = 1, random(0, 5) do
    local key = value()
    if key ~= nil and key == key then
      t[key] = value()
    end
  end
  -- An object as a key cannot be looked up in the copy, so each carries a label.
  t.label = tostring(t)
  setmetatable(t, random(3) == 1 and tables[random(#tables)] or nil)
end

local function generate()
  local tables, functions = {}, {}
  for index = 1, random(20) do
    tables[index] = {}
  end
  for index = 1, random(0, 4) do
    functions[2 * index - 1], functions[2 * index] = closures()
  end
  local function value()
    local kind = random(8)
    if kind <= 2 then
      return tables[random(#tables)]
    end
    return kind > 3 and scalar() or nil
  end
  for _, t in ipairs(tables) do
    fill_table(t, value, tables)
  end
  for _, fn in ipairs(functions) do
    debug.setupvalue(fn, 1, value())
    debug.setupvalue(fn, 2, random(3) == 1 and functions[random(#functions)] or value())
    tables[random(#tables)][random(20)] = fn
  end
  return table.pack(tables[1], value(), functions[1], value(), functions[2])
end

-- Raises unless the objects and upvalues of the two graphs correspond one to one.
local function assert_same_shape(original, copy)
  local copy_of, original_of, compare = {}, {}, nil

  local function pair_up(a, b)
    local known = copy_of[a] or original_of[b]
    assert(not known or copy_of[a] == b and original_of[b] == a, "sharing differs")
    copy_of[a], original_of[b] = b, a
    return not known
  end

  local function compare_tables(a, b)
    local keys, surplus = {}, 0
    for key in next, b do
      keys[type(key) == "table" and key.label or key], surplus = key, surplus + 1
    end
    for key, value in next, a do
      local other = keys[type(key) == "table" and key.label or key]
      compare(key, other)
      compare(value, b[other])
      surplus = surplus - 1
    end
    assert(surplus == 0, "the copy has more keys")
    compare(getmetatable(a), getmetatable(b))
  end

  local function compare_functions(a, b)
    assert(debug.getinfo(a, "S").linedefined == debug.getinfo(b, "S").linedefined, "code differs")
    for index = 1, 2 do
      pair_up(debug.upvalueid(a, index), debug.upvalueid(b, index))
      compare(select(2, debug.getupvalue(a, index)), (select(2, debug.getupvalue(b, index))))
    end
    assert(select(3, a()) == select(3, b()), "globals differ")
  end

  function compare(a, b)
    assert(type(a) == type(b), "types differ")
    if type(a) == "number" and math.type(a) == "float" then
      assert(math.type(b) == "float" and ("n"):pack(a) == ("n"):pack(b), "floats differ")
    elseif type(a) ~= "table" and type(a) ~= "function" then
      assert(a == b and (type(a) ~= "number" or math.type(b) == "integer"), "scalars differ")
    elseif pair_up(a, b) then
      assert(a ~= b, "it is no copy")
      local compare_objects = type(a) == "table" and compare_tables or compare_functions
      compare_objects(a, b)
    end
  end

  compare(original, copy)
end

describe("a random graph of values", function()
  local function check(round_trip)
    local w <close> = worker.current():create_worker()
    for seed = 1, SEEDS do
      math.randomseed(seed)
      local values = generate()
      local ok, err = pcall(assert_same_shape, values, table.pack(ev.await(round_trip(w, values))))
      assert.is_true(ok, ("seed %d: %s"):format(seed, err))
    end
  end

  it("comes back the same as arguments", function()
    check(function(w, values)
      return w:work(function(...)
        return ...
      end, table.unpack(values, 1, values.n))
    end)
  end)

  it("comes back the same as an upvalue, and does not count as changed", function()
    check(function(w, values)
      return w:work(function()
        return table.unpack(values, 1, values.n)
      end)
    end)
  end)
end)
