-- Compares evloop with its peers: lua bench/run.lua [--repeats=N] [WORKLOAD...]
--
-- A workload is a file in workloads/ that returns a table of:
--   unit          what the figure measures; less is better
--   must, goal    targets for the best peer's figure divided by evloop's; the goal is optional
--   must_on       optional further targets against single peers, by name
--   needs_thread  true if the targets hold only with the loop thread on
--   evloop, luv, cqueues, cjson, one_thread, limit
--                 functions that do the work, check its result and return the figure; all but
--                 the first are optional

local folder = arg[0]:match "^(.*)/" or "."
package.path = folder .. "/?.lua;" .. package.path

local contenders = require "support.contenders"
local median = require("support.meter").median

local DEFAULT_REPEATS = 5

local function fail(message)
  io.stderr:write("bench: ", message, "\n")
  os.exit(false)
end

local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

local function interpreter()
  local index = 0
  while arg[index - 1] do
    index = index - 1
  end
  return arg[index]
end

local function discover_workloads()
  local listing <close> = assert(io.popen("ls " .. quote(folder .. "/workloads")))
  local names = {}
  for file in listing:lines() do
    names[#names + 1] = file:match "^(.*)%.lua$"
  end
  return names
end

local function parse_arguments()
  local all, known = discover_workloads(), {}
  for _, name in ipairs(all) do
    known[name] = true
  end
  local chosen, repeats = {}, DEFAULT_REPEATS
  for _, word in ipairs(arg) do
    local count = word:match "^%-%-repeats=([1-9]%d*)$"
    if count then
      repeats = tonumber(count)
    elseif known[word] then
      chosen[#chosen + 1] = word
    else
      fail(("'%s' is neither --repeats=N nor one of: %s"):format(word, table.concat(all, ", ")))
    end
  end
  return #chosen > 0 and chosen or all, repeats
end

local function is_available(contender)
  if contender.peer then
    return (pcall(require, contender.module))
  end
  return require(contender.module).build.threads or not contender.threaded
end

local function is_used(contender, names)
  for _, name in ipairs(names) do
    if require("workloads." .. name)[contender.version] then
      return true
    end
  end
  return false
end

local function choose_columns(names)
  local columns = {}
  for _, contender in ipairs(contenders) do
    if not is_available(contender) then
      io.stderr:write("bench: ", contender.name, " is not available, and is left out\n")
    elseif is_used(contender, names) then
      columns[#columns + 1] = contender
    end
  end
  return columns
end

local function run_once(name, contender)
  local words = { quote(interpreter()), quote(folder .. "/once.lua"), name, contender.name }
  local child = assert(io.popen(table.concat(words, " ")))
  local figure = tonumber(child:read "a")
  if not child:close() or not figure then
    fail(("%s failed on %s"):format(name, contender.name))
  end
  return figure
end

-- Repeats are interleaved, so that a slow spell of the machine falls on every contender alike.
local function measure(name, workload, columns, repeats)
  local samples = {}
  for round = 1, repeats do
    for _, contender in ipairs(columns) do
      if workload[contender.version] then
        samples[contender.name] = samples[contender.name] or {}
        samples[contender.name][round] = run_once(name, contender)
      end
    end
  end
  local medians = {}
  for contender, figures in pairs(samples) do
    medians[contender] = median(figures)
  end
  return medians
end

local function best_peer(medians)
  local best
  for _, contender in ipairs(contenders) do
    local figure = contender.peer and medians[contender.name]
    if figure and (not best or figure < best) then
      best = figure
    end
  end
  return best
end

-- Targets are held against the worse of evloop's two modes.
local function judged_figure(workload, medians)
  local threaded = medians["evloop+thread"]
  if workload.needs_thread then
    return threaded
  end
  return math.max(medians.evloop, threaded or 0)
end

local function format_figure(figure)
  return figure and ("%.0f"):format(figure) or "-"
end

local function format_ratio(peer, ours)
  return peer and ours and ("%.2f"):format(peer / ours) or "-"
end

local function format_target(target, peer, ours)
  if not target then
    return "-"
  elseif not (peer and ours) then
    return ("%g"):format(target)
  end
  return ("%g %s"):format(target, peer / ours >= target and "met" or "missed")
end

local function format_must(workload, medians)
  local ours = judged_figure(workload, medians)
  local parts = { format_target(workload.must, best_peer(medians), ours) }
  for _, contender in ipairs(contenders) do
    local target = workload.must_on and workload.must_on[contender.name]
    if target then
      local verdict = format_target(target, medians[contender.name], ours)
      parts[#parts + 1] = ("on %s, %s"):format(contender.name, verdict)
    end
  end
  return table.concat(parts, "; ")
end

local function print_row(...)
  print("| " .. table.concat({ ... }, " | ") .. " |")
  io.stdout:flush()
end

local function print_header(columns)
  local names = {}
  for index, contender in ipairs(columns) do
    names[index] = contender.name
  end
  print_row("Workload", "Unit", table.concat(names, " | "), "Ratio", "Ratio+thread", "Must", "Goal")
  print("|---|---|" .. ("--:|"):rep(#columns + 2) .. "---|---|")
end

local function print_result(name, workload, columns, medians)
  local figures = {}
  for index, contender in ipairs(columns) do
    figures[index] = format_figure(medians[contender.name])
  end
  local peer = best_peer(medians)
  print_row(
    name,
    workload.unit,
    table.concat(figures, " | "),
    format_ratio(peer, medians.evloop),
    format_ratio(peer, medians["evloop+thread"]),
    format_must(workload, medians),
    format_target(workload.goal, peer, judged_figure(workload, medians))
  )
end

local names, repeats = parse_arguments()
local columns = choose_columns(names)

print_header(columns)
for _, name in ipairs(names) do
  local workload = require("workloads." .. name)
  print_result(name, workload, columns, measure(name, workload, columns, repeats))
end
