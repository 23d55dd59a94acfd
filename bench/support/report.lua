-- Turns results into a Markdown table and an SVG chart, and puts both in the docs. A result is
-- { name =, workload =, medians = { [contender's name] = figure } }.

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

-- Targets are held against the worse of evloop's two modes.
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

local function verdict(is_met)
  return is_met and "met" or "missed"
end

-- `kind` is "must" or "goal".
local function format_targets(result, kind)
  local workload, ours, parts = result.workload, judged_figure(result), {}
  local function add(prefix, target, peer)
    if target and peer and ours then
      parts[#parts + 1] = ("%s%g %s"):format(prefix, target, verdict(peer / ours >= target))
    end
  end
  add("", workload[kind], select(2, best_peer(result)))
  for _, contender in ipairs(contenders) do
    local name = contender.name
    add(("on %s, "):format(name), (workload[kind .. "_on"] or {})[name], result.medians[name])
  end
  if kind == "must" and workload.at_most then
    parts[#parts + 1] = ("at most %d %s"):format(
      workload.at_most,
      verdict(ours <= workload.at_most)
    )
  end
  return #parts > 0 and table.concat(parts, "; ") or "-"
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

report.HEADER = "| Workload | Unit | evloop | Thread on | Others | Ratio | Must | Goal |\n"
  .. "|---|---|--:|--:|---|--:|---|---|"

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
    format_targets(result, "must"),
    format_targets(result, "goal"),
  }, " | "))
end

local ROW, TOP, MIDDLE, DOUBLING, WIDTH = 20, 50, 290, 100, 760

local function bars_of(results)
  local bars = {}
  for _, result in ipairs(results) do
    local peer, figure = best_peer(result)
    local ours = judged_figure(result)
    if peer and ours then
      bars[#bars + 1] = { name = result.name, peer = peer, ratio = figure / ours }
    end
  end
  table.sort(bars, function(a, b)
    return a.ratio > b.ratio
  end)
  return bars
end

-- The scale is logarithmic, so that half and double are as far from level.
local function chart(results)
  local bars, parts = bars_of(results), {}
  local height = TOP + #bars * ROW + 10
  local function add(template, ...)
    parts[#parts + 1] = template:format(...)
  end
  local function x_of(ratio)
    return MIDDLE + DOUBLING * math.max(-1.4, math.min(3.4, math.log(ratio, 2)))
  end
  add('<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"', WIDTH, height)
  add ' font-family="sans-serif" font-size="12" fill="#222">'
  add '<rect width="100%%" height="100%%" fill="#fff"/>'
  add '<text x="10" y="18" font-weight="bold">The best peer\'s cost divided by evloop\'s</text>'
  for _, ratio in ipairs { 0.5, 1, 2, 4, 8 } do
    add('<path d="M%.0f %d V%d" stroke="#ccc"/>', x_of(ratio), TOP - 6, height - 6)
    add('<text x="%.0f" y="%d" text-anchor="middle">%g</text>', x_of(ratio), TOP - 10, ratio)
  end
  for index, bar in ipairs(bars) do
    local y, x = TOP + (index - 1) * ROW, x_of(bar.ratio)
    local colour = bar.ratio >= 1 and "#2a6fb0" or "#c4452d"
    add('<text x="10" y="%d">%s</text>', y + 12, bar.name)
    add('<path d="M%d %d H%.1f" stroke="%s" stroke-width="14"/>', MIDDLE, y + 8, x, colour)
    add(
      '<text x="%.0f" y="%d">%.2f, %s</text>',
      math.max(x, MIDDLE) + 6,
      y + 12,
      bar.ratio,
      bar.peer
    )
  end
  add "</svg>\n"
  return table.concat(parts, "\n")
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
  local rows = { report.HEADER }
  for index, result in ipairs(results) do
    rows[index + 1] = report.row(result)
  end
  report.replace_table(docs .. "/performance.md", table.concat(rows, "\n"))
  write(docs .. "/performance.svg", chart(results))
end

return report
