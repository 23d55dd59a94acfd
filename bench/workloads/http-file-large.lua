-- An HTTP server sends a cached file of 100 MiB.

return require "web.requesting"({
  application = "files",
  path = "/large.bin",
  file_size = 100 << 20,
  connections = 1,
  per_mebibyte = true,
})
