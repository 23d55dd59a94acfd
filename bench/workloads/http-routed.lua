-- An HTTP server finds the handler among 100 routes, each with a parameter.

return require "web.requesting"(
  { must_on = require("web.children").LEVEL },
  { application = "routes", path = "/api/kind73/12345", body = "kind73 12345" }
)
