-- Calls `fn(calls)` from the finalisers of an eager collector, again and again until the result is
-- closed. Closing it raises the first error of `fn`. Its field `calls` counts them.
return function(fn)
  local state, metatable = { calls = 0 }, {}
  function metatable.__gc()
    if not state.closed then
      setmetatable({}, metatable)
      state.calls = state.calls + 1
      local ok, err = pcall(fn, state.calls)
      state.err = state.err or not ok and err
    end
  end
  local mode = collectgarbage "generational"
  collectgarbage "step" -- or the first collection waits out a pause set by an earlier, larger heap
  setmetatable({}, metatable)
  return setmetatable(state, {
    __close = function()
      state.closed = true
      collectgarbage(mode)
      assert(not state.err, state.err)
    end,
  })
end
