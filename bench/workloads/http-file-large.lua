-- An HTTP server sends a cached file of 100 MiB.

return require "web.requesting"({ must_on = require("web.children").LEVEL }, {
  application = "files",
  path = "/large.bin",
  file_size = 100 << 20,
  connections = 1,
  per_mebibyte = true,
})
