-- What one TCP socket brings goes to another.

return require "support.piping" { from_file = false }
