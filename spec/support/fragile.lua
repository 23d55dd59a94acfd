-- A correct library that is not re-entrant: all its functions build their result in one buffer.
local fragile = {}

local buffer

local function build(words, convert)
  buffer = {}
  for index = 1, #words do
    local word = convert(words[index])
    buffer[#buffer + 1] = word
  end
  return table.concat(buffer, " ")
end

--- The words as one string. It calls their `__tostring`.
function fragile.join(words)
  return (build(words, tostring))
end

--- Calls back for each word.
function fragile.map(words, convert)
  return build(words, convert)
end

--- As `map`, in a coroutine that the caller never sees.
function fragile.map_in_coroutine(words, convert)
  local converter = coroutine.wrap(function(word)
    while true do
      word = coroutine.yield(convert(word))
    end
  end)
  return build(words, converter)
end

--- As `map`, but a word whose callback raises is replaced by the error.
function fragile.map_protected(words, convert)
  return build(words, function(word)
    return (select(2, pcall(convert, word)))
  end)
end

--- Raises what `join` would return, and so never returns.
function fragile.raise(words)
  error(fragile.join(words), 0)
end

--- Ends in a tail call of `receive` with what `join` would return.
function fragile.join_into(words, receive)
  return receive(fragile.join(words))
end

--- An iterator over the lines of `width` words.
function fragile.lines(words, width)
  local last = 0
  return function()
    if last < #words then
      last = last + width
      return fragile.join { table.unpack(words, last - width + 1, math.min(last, #words)) }
    end
  end
end

--- A coroutine's body that yields those lines.
function fragile.yield_lines(words, width)
  for line in fragile.lines(words, width) do
    coroutine.yield(line)
  end
end

local Text = {}

function Text:__index(method)
  return build(self.words, string[method])
end

function Text:__concat(suffix)
  return fragile.join(self.words) .. suffix
end

function Text:__tostring()
  return fragile.join(self.words)
end

function Text:__close()
  self.closed = fragile.join(self.words)
end

--- An object that does all its work in metamethods.
function fragile.text(words)
  return setmetatable({ words = words }, Text)
end

return fragile
