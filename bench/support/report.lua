-- Turns results into a Markdown table, and puts that and the chart in the docs. A result is
-- { name =, workload =, medians = { [contender's name] = figure } }.

local chart = require "support.chart"
local contenders = require "support.contenders"

local report = {}

---The best peer's name and figure.
local function best_peer(result)
  local medians, name, best = result.medians, nil, nil
  if result.workload.against_thread_off then
    return "thread off", medians.evloop
  end
  for _, contender in ipairs(contenders) do
    local figure = contender.peer and medians[contender.name]
    if figure and (not best or figure < best) then
      name, best = contender.name, figure
    end
  end
  return name, best
end

-- A ratio counts the worse of evloop's two modes.
local function judged_figure(result)
  local threaded = result.medians["evloop+thread"]
  if result.workload.needs_thread then
    return threaded
  end
  return math.max(result.medians.evloop, threaded or 0)
end

local function format_figure(figure)
  return figure and (figure < 10 and "%.1f" or "%.0f"):format(figure) or "-"
end

local function format_others(medians)
  local parts = {}
  for _, contender in ipairs(contenders) do
    if contender.version ~= "evloop" and medians[contender.name] then
      parts[#parts + 1] = ("%s %s"):format(contender.name, format_figure(medians[contender.name]))
    end
  end
  return #parts > 0 and table.concat(parts, ", ") or "-"
end

report.HEADER = "| Workload | Unit | evloop | Thread on | Others | Ratio |\n"
  .. "|---|---|--:|--:|---|--:|"

function report.row(result)
  local medians, ours = result.medians, judged_figure(result)
  local _, peer = best_peer(result)
  return ("| %s |"):format(table.concat({
    result.name,
    result.workload.unit,
    format_figure(medians.evloop),
    format_figure(medians["evloop+thread"]),
    format_others(medians),
    peer and ours and ("%.2f"):format(peer / ours) or "-",
  }, " | "))
end

local function write(path, text)
  local file <close> = assert(io.open(path, "w"))
  assert(file:write(text))
end

---Replaces the table that begins as `text` does.
function report.replace_table(page, text)
  local file <close> = assert(io.open(page))
  local old = file:read "a"
  local first = assert(old:find(text:match "^|[^|]*|", 1, true), "the page has no such table")
  write(page, old:sub(1, first - 1) .. text .. old:sub((old:find("\n\n", first, true))))
end

function report.record(docs, results)
  local rows, ratios = { report.HEADER }, {}
  for index, result in ipairs(results) do
    rows[index + 1] = report.row(result)
    local peer, figure = best_peer(result)
    ratios[result.name] = peer and { peer = peer, ratio = figure / judged_figure(result) }
  end
  report.replace_table(docs .. "/performance.md", table.concat(rows, "\n"))
  write(docs .. "/performance.svg", chart(ratios))
end

return report
