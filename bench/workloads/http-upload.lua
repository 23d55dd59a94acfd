-- An HTTP server reads a body of 1 MiB whole, and answers with its size.

return require "web.requesting"({
  application = "upload",
  upload = 1 << 20,
  body = tostring(1 << 20),
  connections = 4,
})
