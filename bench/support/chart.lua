-- Draws the chart of docs/performance.md: one bar for each of the everyday kinds of work.

local BARS = {
  { "channel", "Send a message on a channel" },
  { "ping-pong", "Hand over a promise" },
  { "spawn", "Spawn a task" },
  { "timers", "Sleep, among 10,000 tasks" },
  { "jobs", "Run a job on a thread" },
  { "read-small", "Read a small file" },
  { "lines", "Read a line from a pipe" },
  { "serve", "Answer a TCP request" },
  { "tls-handshakes", "Open a TLS connection" },
  { "http", "Answer an HTTP request" },
  { "http-pipelined", "Answer pipelined HTTP" },
  { "fetch", "Make an HTTP request" },
  { "websocket", "Echo a WebSocket message" },
}

local WIDTH, TOP, ROW, LEFT, UNIT, LONGEST = 800, 64, 28, 240, 110, 4

local function x_of(ratio)
  return LEFT + UNIT * math.min(ratio, LONGEST)
end

---Takes { peer =, ratio = } by the name of each workload, and returns SVG.
return function(ratios)
  local bars, parts = {}, {}
  for _, bar in ipairs(BARS) do
    local result = ratios[bar[1]]
    bars[#bars + 1] = result and { title = bar[2], peer = result.peer, ratio = result.ratio }
  end
  table.sort(bars, function(a, b)
    return a.ratio > b.ratio
  end)

  local function add(template, ...)
    parts[#parts + 1] = template:format(...)
  end
  local height = TOP + #bars * ROW + 10
  add('<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"', WIDTH, height)
  add ' font-family="sans-serif" font-size="14" fill="#222">'
  add '<rect width="100%%" height="100%%" fill="#fff"/>'
  add '<text x="10" y="22" font-weight="bold">'
  add "How many times as much evloop does as the best peer, for the same cost</text>"
  for index, bar in ipairs(bars) do
    local y, x = TOP + (index - 1) * ROW + ROW // 2, x_of(bar.ratio)
    local colour = bar.ratio >= 1 and "#2a6fb0" or "#d98a2b"
    add('<text x="%d" y="%d" text-anchor="end">%s</text>', LEFT - 10, y + 5, bar.title)
    add('<path d="M%d %d H%.0f" stroke="%s" stroke-width="18"/>', LEFT, y, x, colour)
    local label_x = math.max(x, x_of(1)) + 8
    add('<text x="%.0f" y="%d">%.1f × %s</text>', label_x, y + 5, bar.ratio, bar.peer)
  end
  add('<path d="M%d %d V%d" stroke="#222" stroke-dasharray="4"/>', x_of(1), TOP - 6, height - 6)
  add('<text x="%d" y="%d" text-anchor="middle">level with the peer</text>', x_of(1), TOP - 12)
  add "</svg>\n"
  return table.concat(parts, "\n")
end
