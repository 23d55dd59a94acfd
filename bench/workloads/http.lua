-- An HTTP server echoes the path and one header of each request.

return require "web.requesting"(
  { must_on = { nginx = 1.1 }, goal_on = { nginx = 1.4, node = 2 } },
  { application = "echo", has_limit = true }
)
