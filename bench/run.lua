-- Compares evloop with its peers: lua bench/run.lua [--repeats=N] [--record | WORKLOAD...]
-- With --record, it also rewrites the table and the chart in the docs.
--
-- A workload is a file in workloads/ that returns a table of:
--   unit          what the figure measures; less is better
--   in_child      true if the contender runs in a child process, which is measured only on Linux
--   needs_thread  true if only the figure with the loop thread on counts for the ratio
--   against_thread_off
--                 true if the peer is evloop itself, with the loop thread off
--   evloop, luv, cqueues, cjson, one_thread, full_handshake, nginx, node, limit
--                 functions of the contender that do the work, check its result and return the
--                 figure; all but the first are optional

local folder = arg[0]:match "^(.*)/" or "."
package.path = folder .. "/?.lua;" .. package.path

local contenders = require "support.contenders"
local median = require("support.meter").median
local report = require "support.report"
local shell = require "support.shell"

local quote = shell.quote

local DEFAULT_REPEATS = 5

local function fail(message)
  io.stderr:write("bench: ", message, "\n")
  os.exit(false)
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
  local chosen, repeats, records = {}, DEFAULT_REPEATS, false
  for _, word in ipairs(arg) do
    local count = word:match "^%-%-repeats=([1-9]%d*)$"
    if count then
      repeats = tonumber(count)
    elseif word == "--record" then
      records = true
    elseif known[word] then
      chosen[#chosen + 1] = word
    else
      fail(
        ("'%s' is not --repeats=N, --record or one of: %s"):format(word, table.concat(all, ", "))
      )
    end
  end
  return #chosen > 0 and chosen or all, repeats, records and #chosen == 0
end

local function is_available(contender)
  if contender.is_available then
    return contender.is_available()
  elseif contender.peer then
    return (pcall(require, contender.module))
  end
  return require(contender.module).build.threads or not contender.threaded
end

local function measurable(names)
  local kept = {}
  for _, name in ipairs(names) do
    if require("workloads." .. name).in_child and not shell.program "cpu_time" then
      io.stderr:write("bench: ", name, " needs Linux, and is left out\n")
    else
      kept[#kept + 1] = name
    end
  end
  return kept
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
  local words = { quote(shell.interpreter()), quote(folder .. "/once.lua"), name, contender.name }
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

local names, repeats, records = parse_arguments()
names = measurable(names)
local columns, results = choose_columns(names), {}

print(report.HEADER)
for index, name in ipairs(names) do
  local workload = require("workloads." .. name)
  local medians = measure(name, workload, columns, repeats)
  results[index] = { name = name, workload = workload, medians = medians }
  print(report.row(results[index]))
end
if records then
  report.record(folder .. "/../docs", results)
end
