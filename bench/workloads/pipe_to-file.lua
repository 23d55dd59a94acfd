-- A file that is in the page cache goes to a TCP socket.

return require "support.piping" { from_file = true }
