-- As http, with 16 requests in each write.

return require "web.requesting"(
  { must_on = { nginx = 3 }, goal_on = { nginx = 6 } },
  { application = "echo", pipeline = 16, has_limit = true }
)
