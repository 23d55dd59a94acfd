-- An HTTP server finds the handler among 100 routes, each with a parameter.

return require "web.requesting"({
  application = "routes",
  path = "/api/kind73/12345",
  body = "kind73 12345",
})
